"""Fading that plays back a measured or exported channel."""

import collections
import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tff_air.radio import checks, randomness, signals
from tff_air.radio.fading import Fading, with_estimation_error

AXES = ("time", "device", "subcarrier", "antenna")
MAX_GAINS = 2**25
# Successive multiples of it are as far apart as can be, however many there are.
_GOLDEN_FRACTION = (math.sqrt(5) - 1) / 2


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ReplayedFading(Fading):
    """Plays an array of gains, one time step a round, and starts again at its end.

    Device n plays the array's device n. With more devices than it holds, the further ones play
    them again from other points in time. The part of the array that a channel uses is scaled by
    one factor, so that its devices, subcarriers and antennas keep their differences.

    Attributes:
      gains: At most 2²⁵ complex gains, or real amplitudes (not dB), which get uniform phases.
      axes: What each axis is, such as `"time,subcarrier,antenna"`. One axis is taken as time,
        and four as time, device, subcarrier and antenna.
      stride: The time steps from one round to the next.
    """

    gains: npt.ArrayLike
    axes: str | Sequence[str] | None = None
    stride: int = 1

    def __post_init__(self) -> None:
        gains = np.array(self.gains)
        if gains.dtype.kind not in "iufc" or not 0 < gains.size <= MAX_GAINS:
            raise ValueError(
                f"`gains` must hold from 1 to {MAX_GAINS:,} numbers, found {gains.size:,} of "
                f"dtype {gains.dtype}."
            )
        if not np.isfinite(gains).all():
            place = tuple(np.argwhere(~np.isfinite(gains))[0].tolist())
            raise ValueError(f"`gains` must be finite, found {gains[place]} at {place}.")
        if gains.dtype.kind != "c" and gains.max() < 0:
            raise ValueError("`gains` are all negative, so they look like dB. Give amplitudes.")
        if not gains.any():
            raise ValueError("`gains` must not all be zero.")
        checks.check_count("stride", self.stride)
        object.__setattr__(self, "gains", gains)
        object.__setattr__(self, "axes", _axis_names(self.axes, gains.shape))

    def __repr__(self) -> str:
        sizes = ", ".join(f"{a}={n}" for a, n in zip(AXES, self._trace.shape, strict=True))
        return f"ReplayedFading({sizes}, stride={self.stride})"

    @functools.cached_property
    def _trace(self) -> np.ndarray:
        """[time, device, subcarrier, antenna], at unit mean power."""
        given = list(self.axes or ())
        given += [name for name in AXES if name not in given]
        gains = np.asarray(self.gains, np.complex128)
        gains = gains.reshape(gains.shape + (1,) * (len(AXES) - gains.ndim))
        gains = gains.transpose([given.index(name) for name in AXES]) / np.abs(gains).max()
        return (gains / np.sqrt(np.mean(np.abs(gains) ** 2))).astype(np.complex64)

    @functools.cached_property
    def power(self) -> float:  # type: ignore[override]
        return float(np.mean(np.abs(self._trace), dtype=np.float64)) ** -2

    @property
    def has_memory(self) -> bool:
        return True

    def sample(self, shape: randomness.Shape, seed: randomness.Seed) -> tf.Tensor:
        """Amplitudes from anywhere in the array."""
        word, _ = randomness.random_words(shape, seed)
        places = tf.cast(tf.bitwise.right_shift(word, 1), tf.int64) % self._trace.size
        return tf.gather(np.abs(self._trace).ravel(), places) * math.sqrt(self.power)

    def estimated_powers(self, estimation_error: float) -> np.ndarray:
        """A column for each device and subcarrier, since their laws may differ."""
        powers = np.abs(self._trace[..., 0].reshape(len(self._trace), -1)).astype(np.float64) ** 2
        return with_estimation_error(powers, estimation_error)

    def cropped(self, subcarriers: int, paths: int) -> "ReplayedFading":
        sizes = zip(AXES[2:], (subcarriers, paths), self._trace.shape[2:], strict=True)
        for name, wanted, held in sizes:
            if wanted > held:
                raise ValueError(f"The channel has {wanted} {name}s, and {self} holds {held}.")
        used = self._trace[:, :, :subcarriers, :paths]
        return ReplayedFading(used if self._has_phases else np.abs(used), AXES, self.stride)

    @property
    def _has_phases(self) -> bool:
        return bool(np.iscomplexobj(self.gains))

    def initialize(self, shape: Sequence[int], seed: tf.Tensor) -> Any:
        return collections.OrderedDict(time=tf.zeros([], tf.int64))

    def draw(
        self, state: Any, devices: tf.Tensor, shape: Sequence[int], seed: tf.Tensor
    ) -> tuple[tf.Tensor, Any]:
        steps, held = self._trace.shape[:2]
        devices = tf.cast(devices, tf.int64)
        shifts = tf.cast(devices // held, tf.float64) * _GOLDEN_FRACTION % 1.0 * steps
        times = (state["time"] + tf.cast(shifts, tf.int64)) % steps
        rows = signals.as_pair(self._trace.reshape(-1, *shape[1:]))
        gains = signals.to_complex(tf.gather(rows, times * held + devices % held, axis=1))
        if not self._has_phases:
            gains *= randomness.from_polar(
                1.0, randomness.sample_uniform(shape, seed) * (2 * math.pi)
            )
        return gains, collections.OrderedDict(time=(state["time"] + self.stride) % steps)


def _axis_names(axes: str | Sequence[str] | None, shape: tuple[int, ...]) -> tuple[str, ...]:
    if len(shape) > len(AXES):
        raise ValueError(
            f"`gains` must have at most {len(AXES)} axes ({', '.join(AXES)}), found the shape "
            f"{shape}. Index or reshape the others. For Sionna's frequency response, "
            "`h[:, 0, :, :, 0, 0, :]` has the `axes` time,antenna,device,subcarrier."
        )
    if axes is None:
        if len(shape) not in (1, len(AXES)):
            raise ValueError(
                f"Say what the axes of the gains' shape {shape} are, such as "
                f"`{','.join(AXES[: len(shape)])}`: each is one of {', '.join(AXES)}."
            )
        return AXES[: len(shape)]
    given = axes.split(",") if isinstance(axes, str) else axes
    names = tuple(name.strip().lower().removesuffix("s") for name in given)
    if len(set(names) & set(AXES)) != len(names) or len(names) != len(shape):
        raise ValueError(
            f"`axes` must name each axis of the shape {shape} by another of {', '.join(AXES)}, "
            f"found {axes!r}."
        )
    return names
