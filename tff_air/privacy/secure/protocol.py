"""One round of secure aggregation, message by message, with real keys, shares and masks."""

import collections
import dataclasses
import secrets
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import tensorflow as tf
from tqdm import tqdm

from tff_air import radio
from tff_air.privacy.secure import parties, rounds
from tff_air.privacy.secure.sharing import Sharing
from tff_air.radio import checks, modular, printing, randomness
from tff_air.radio.network import Network, Roll

MAX_WORDS = 2**28  # over all devices
# As a factory splits its key, so that both meet the same channel.
_STREAMS = ("next_key", "fading", "interference", "thermal", "scheduling")
_STAGES = ("key", "share", "request", "recovery")


class Message(NamedTuple):
    """Bytes outside the air sum.

    Attributes:
      stage: `key`, `share`, `request` (for damaged blocks) or `recovery`.
      device: The row of the device that sends or gets it, or `None` for a broadcast.
      is_uplink: Whether it goes to the server.
      payload: What is sent.
    """

    stage: str
    device: int | None
    is_uplink: bool
    payload: bytes


@dataclasses.dataclass(frozen=True, eq=False)
class ProtocolRound:
    """What a round gave.

    Attributes:
      total: The int64 sum over `summed`, or `None` if the round was abandoned.
      summed: The rows of the devices in the sum.
      usage: Counts under the factories' names. The bytes are those of `messages`.
      messages: Every message, in order.
      masked_total: The sum that the receiver decoded from the air, before any mask was removed.
    """

    total: np.ndarray | None
    summed: list[int]
    usage: dict[str, int]
    messages: list[Message] = dataclasses.field(repr=False)
    masked_total: np.ndarray = dataclasses.field(repr=False)

    __repr__ = printing.changed_fields


class MaskingProtocol:
    """Sums integers over the modular uplink, with every party's real work, in one process.

    It is the reference for `MaskedIntegerSumFactory`, and takes the same arguments. Keys and masks
    always come from fresh entropy. It is a simulation, not a product to deploy.
    """

    def __init__(
        self,
        channel: radio.Channel,
        *,
        upper_bound: int,
        lower_bound: int = 0,
        scheme: radio.ModularScheme | None = None,
        sharing: Sharing | None = None,
        scheduler: radio.Scheduler | None = None,
        max_devices: int | None = None,
    ) -> None:
        self._scheme, self._sharing = rounds.checked_settings(channel, scheme, sharing)
        rounds.check_integer_range(lower_bound, upper_bound)
        checks.check_part("scheduler", scheduler, radio.Scheduler, "RandomScheduler(10)")
        if max_devices is not None:
            checks.check_count("max_devices", max_devices)
        self._network, self._bounds = Network(channel, scheduler), (lower_bound, upper_bound)
        self._max_devices = max_devices
        self._links: dict[tuple[int, int], rounds.MaskedLink] = {}

    def __repr__(self) -> str:
        return printing.as_call(
            self,
            self._network.channel,
            lower_bound=self._bounds[0],
            upper_bound=self._bounds[1],
            scheme=self._scheme,
            sharing=self._sharing,
            scheduler=self._network.scheduler,
            max_devices=self._max_devices,
        )

    def run(
        self,
        values: npt.ArrayLike,
        key: randomness.Seed | None = None,
        *,
        leave_before_sending: Collection[int] = (),
        leave_before_recovery: Collection[int] = (),
        progress: bool = True,
    ) -> ProtocolRound:
        """Runs a round on a new population.

        Args:
          values: Integers, with a row for each device.
          key: Two integers that fix the channel and the ring, such as the `key` in a factory's
            state. `None` takes fresh entropy.
          leave_before_sending: Rows that drop out once they have shared their secrets.
          leave_before_recovery: Rows that transmit, and so are in the sum, but answer no more.
          progress: Whether to show a progress bar, once the round has taken a few seconds.
        """
        values = self._checked(values)
        devices, vectors = len(values), values.reshape(len(values), -1)
        for row in *leave_before_sending, *leave_before_recovery:
            checks.check_count("a row that leaves", row, 0, devices - 1)
        link = self._link(self._max_devices or devices, vectors.shape[1])
        key = [secrets.randbits(63) for _ in range(2)] if key is None else key
        seeds = dict(zip(_STREAMS, randomness.split_seed(key, len(_STREAMS)), strict=True))
        state = self._network.initialize(devices, seeds["next_key"])
        cohort, _ = link.start(state, Roll(tf.range(devices), tf.ones([devices], tf.bool)), seeds)
        sends = cohort.plan.sends & ~np.isin(np.arange(devices), list(leave_before_sending))
        cohort = cohort._replace(plan=cohort.plan._replace(sends=sends))
        run = _Round(link, cohort, progress)
        total = run.add_up(vectors, seeds["thermal"], set(leave_before_recovery))
        summed = [] if total is None else np.flatnonzero(sends).tolist()
        return ProtocolRound(
            None if total is None else total.reshape(values.shape[1:]),
            summed,
            run.usage(len(summed)),
            run.messages,
            link.unwrap(run.heard, tf.constant(0)).numpy().reshape(values.shape[1:]),
        )

    def _checked(self, values: npt.ArrayLike) -> np.ndarray:
        values = np.asarray(values)
        if values.dtype.kind not in "iu" or not values.ndim or not values.size:
            raise TypeError(
                "`values` must be integers, with a row for each device, found "
                f"{values.dtype} of shape {values.shape}."
            )
        if values.size > MAX_WORDS:
            raise ValueError(f"`values` may hold {MAX_WORDS:,} numbers, found {values.size:,}.")
        if len(values) > (self._max_devices or len(values)):
            raise ValueError(f"`max_devices` is {self._max_devices}, found {len(values)} rows.")
        (low, high), least, most = self._bounds, int(values.min()), int(values.max())
        if least < low or most > high:
            raise ValueError(f"`values` must be from {low} to {high}, found {least} to {most}.")
        return values.astype(np.int64)

    def _link(self, capacity: int, entries: int) -> rounds.MaskedLink:
        if (capacity, entries) not in self._links:
            rounds.check_sum_fits(np.dtype(np.int64), capacity, self._bounds)
            self._links[capacity, entries] = rounds.MaskedLink(
                self._network, self._scheme, self._sharing, entries, capacity, self._bounds
            )
        return self._links[capacity, entries]


class _Round:
    """Carries the messages between the parties, and keeps them."""

    def __init__(self, link: rounds.MaskedLink, cohort: rounds.Cohort, progress: bool) -> None:
        self._link, self._cohort, self._progress = link, cohort, progress
        self._rows = cohort.ring.numpy()[: int(cohort.members)].tolist()
        holders, threshold = map(int, link.sharing.quorum(cohort.members))
        self._ring = parties.Ring(
            len(self._rows), holders, threshold, link.sharing.required_survivors
        )
        self._devices = [parties.Device(self._ring, place) for place in range(len(self._rows))]
        self._queues: list[np.ndarray] = []  # the blocks of each transmission
        self.messages: list[Message] = []
        self.heard = tf.zeros([link.air.blocks, link.code.words], tf.int64)

    def add_up(self, vectors: np.ndarray, seed: tf.Tensor, gone: set[int]) -> np.ndarray | None:
        server, sends = self._exchange_secrets(), self._cohort.plan.sends.numpy()
        survivors = {place for place, row in enumerate(self._rows) if sends[row]}
        if not (self._ring.can_recover(survivors) and self._transmit(vectors, survivors, seed)):
            return None
        answers = {}
        for place in sorted(survivors):
            question = self._note("recovery", place, server.survivors_near(place, survivors))
            if self._rows[place] not in gone:
                answer = self._devices[place].reveal(question)
                answers[place] = self._note("recovery", place, answer, is_uplink=True)
        if not self._ring.can_recover(answers):
            return None
        server.recover(survivors, answers)
        masks = np.zeros(self.heard.shape, np.int64)
        for transmission, queue in enumerate(self._queues):
            left_over = server.left_over_masks(transmission, masks[queue].size)
            masks[queue] = left_over.reshape(len(queue), -1)
        return self._link.unwrap(self.heard - masks, tf.constant(len(survivors))).numpy()

    def usage(self, summed: int) -> dict[str, int]:
        sent, plan = tf.constant(sum(map(len, self._queues))), self._cohort.plan
        counts = collections.OrderedDict(
            channel_uses=self._link.air.channel_uses(sent, plan),
            active_devices=np.sum(plan.sends) if self._queues else 0,
            **self._link.outcome(self._cohort, tf.constant(summed), sent),
            **{f"{stage}_bytes": 0 for stage in _STAGES},
        )
        for message in self.messages:
            counts[f"{message.stage}_bytes"] += len(message.payload)
        return {name: int(count) for name, count in counts.items()}

    def _exchange_secrets(self) -> parties.Server:
        keys = [
            self._note("key", place, device.public_keys(), is_uplink=True)
            for place, device in enumerate(self._devices)
        ]
        server, sealed = parties.Server(self._ring, keys), []
        for place, device in self._each_device("Sharing secrets"):
            shares = device.share_secrets(self._note("key", place, server.directory(place)))
            sealed.append(self._note("share", place, shares, is_uplink=True))
        for place, shares in enumerate(server.forward(sealed)):
            self._devices[place].keep_shares(self._note("share", place, shares))
        return server

    def _transmit(self, vectors: np.ndarray, survivors: set[int], seed: tf.Tensor) -> bool:
        """Whether all blocks got through."""
        air, (blocks, words) = self._link.air, self.heard.shape
        plain = np.pad(vectors, [(0, 0), (0, blocks * words - vectors.shape[1])])
        plain, pending = plain.reshape(-1, blocks, words), np.ones(blocks, bool)
        for transmission in range(self._link.scheme.max_transmissions):
            if transmission:
                request = self._note("request", None, parties.pack_flags(pending))
                pending = parties.unpack_flags(request, blocks)
            self._queues.append(queue := np.flatnonzero(pending))
            masked = {
                self._rows[place]: device.mask(plain[self._rows[place], queue], transmission)
                for place, device in self._each_device("Masking")
                if place in survivors
            }

            def source(row: Any, places: Any, _: Any, masked: Any = masked) -> tf.Tensor:
                return tf.constant(masked[int(row)].take(places, axis=0, mode="clip"))

            own_seed = modular.numbered_seed(seed, tf.constant(transmission))
            damaged, self.heard = air.send(
                tf.constant(pending), self.heard, self._cohort.plan, own_seed, source
            )
            if not (pending := damaged.numpy()).any():
                return True
        return False

    def _each_device(self, work: str) -> Iterator[tuple[int, parties.Device]]:
        shown = tqdm(self._devices, work, unit="device", delay=3, disable=not self._progress)
        return enumerate(shown)

    def _note(
        self, stage: str, place: int | None, payload: bytes, is_uplink: bool = False
    ) -> bytes:
        row = None if place is None else self._rows[place]
        self.messages.append(Message(stage, row, is_uplink, payload))
        return payload
