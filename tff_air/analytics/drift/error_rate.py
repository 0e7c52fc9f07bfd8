"""Detects a rise in the model's error rate, with one of river's detectors on each device."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from tff_air.analytics.drift.batches import Batch
from tff_air.analytics.drift.detectors import Detector, Findings, Watch
from tff_air.analytics.drift.rise_filter import RiseFilter
from tff_air.radio import checks

METHODS = ("page_hinkley", "adwin", "ddm")
_BLOCK = 25


@dataclasses.dataclass(frozen=True)
class ErrorRate(Detector):
    """Gives each device's errors to a detector from `river.drift`.

    Only a rise is an alarm, also for a two-sided detector such as ADWIN. DDM has no bound on its
    false alarms, so its alarm waits until Fisher's exact test confirms the rise.

    Attributes:
      method: `page_hinkley`, `adwin`, `ddm`, or a river detector, which each device clones.
      block: The examples behind each value that it is given. With 1 the values are the errors, 0 or
        1. With more they are the error rate under Anscombe's arcsine transform, which has a
        variance of about 1 at any rate. By default 25 for `page_hinkley`, and else 1.
    """

    method: Any = "page_hinkley"
    block: int | None = None

    reads_errors: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.method not in METHODS and not hasattr(self.method, "drift_detected"):
            raise ValueError(
                f"`method` must be {', '.join(METHODS)} or one of river's detectors, such as "
                f"`river.drift.ADWIN()`, found {self.method!r}."
            )
        if self.block is not None:
            checks.check_count("block", self.block)
            if self.method in METHODS and (self.block > 1) != (self.method == "page_hinkley"):
                raise ValueError(
                    "`block` must be above 1 for page_hinkley, and 1 for adwin and ddm, found "
                    f"{self.block} for {self.method}."
                )

    def start(self, num_clients: int) -> Watch:
        from river import drift  # It is slow to import.

        # On values of unit variance, Siegmund's formula gives this cumulative sum a false alarm in
        # about 12,000 blocks. river's default forgetting would wear the allowance away in time.
        named = {
            "page_hinkley": drift.PageHinkley(4, delta=0.75, threshold=5.2, alpha=1, mode="up"),
            "adwin": drift.ADWIN(),
            "ddm": drift.binary.DDM(),
        }
        block = self.block or (_BLOCK if self.method == "page_hinkley" else 1)
        template = named.get(self.method, self.method)
        create_filter = functools.partial(RiseFilter, isinstance(template, drift.binary.DDM))
        is_one_sided = self.method == "page_hinkley"
        return _ErrorWatch(template, block, num_clients, None if is_one_sided else create_filter)


class _ErrorWatch(Watch):
    def __init__(
        self,
        template: Any,
        block: int,
        num_clients: int,
        create_filter: Callable[[], RiseFilter] | None,
    ) -> None:
        self._template, self._block, self._create_filter = template, block, create_filter
        self._filters: dict[int, RiseFilter] = {}
        self._detectors: dict[int, Any] = {}
        self._left_over: list[list[bool]] = [[] for _ in range(num_clients)]
        rates = (np.arange(block + 1) + 3 / 8) / (block + 3 / 4)
        stabilised = 2 * np.sqrt(block + 1 / 2) * np.arcsin(np.sqrt(rates))
        self._value_of_count = [0, 1] if block == 1 else stabilised.tolist()

    def restart(self, clients: np.ndarray) -> None:
        for client in np.flatnonzero(clients).tolist():
            self._detectors.pop(client, None)
            self._left_over[client] = []

    def update(self, batch: Batch, errors: np.ndarray | None) -> Findings:
        if errors is None:
            raise ValueError("`ErrorRate` needs the model's errors. Give them, or leave it out.")
        alarms, block = np.zeros(batch.num_clients, bool), self._block
        everyone, splits = errors.tolist(), batch.splits.tolist()
        for client in range(batch.num_clients):
            if client not in self._detectors:
                self._detectors[client] = self._template.clone()
                if self._create_filter:
                    self._filters[client] = self._create_filter()
            detector = self._detectors[client]
            own = self._left_over[client] + everyone[splits[client] : splits[client + 1]]
            whole = len(own) - len(own) % block
            for start in range(0, whole, block):
                detector.update(self._value_of_count[sum(own[start : start + block])])
                if detector.drift_detected:
                    alarms[client] = True
            self._left_over[client] = own[whole:]
            if self._create_filter:
                alarms[client] = self._filters[client].update(own[:whole], alarms[client])
        return Findings(alarms)
