"""Where devices are, and how much power their distance and surroundings cost them."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tff_air.radio import checks, randomness


@dataclasses.dataclass(frozen=True)
class Cell:
    """A ring around the receiver. At r metres, the power gain is that at 1 m times r^(−η).

    Attributes:
      radius_m: The distance of the cell's edge.
      min_distance_m: No device is nearer. Devices are uniform over the area in between.
      path_loss_exponent: η.
      gain_at_1m_db: By default that of free space at 2.4 GHz.
      shadowing_db: The standard deviation of each device's log-normal shadowing, of median 1.
      distances_m: Each device's distance, by id, in place of random ones.
      redraw: Place the devices and draw their shadowing anew in every round. Then nothing lasts,
        and no device ids are needed.
    """

    radius_m: float = 100.0
    min_distance_m: float = 10.0
    path_loss_exponent: float = 3.0
    gain_at_1m_db: float = -40.0
    shadowing_db: float = 0.0
    distances_m: Sequence[float] | None = None
    redraw: bool = False

    def __post_init__(self) -> None:
        checks.check_number("radius_m", self.radius_m, 1, 1e8)
        checks.check_number("min_distance_m", self.min_distance_m, 1, self.radius_m)
        checks.check_number("path_loss_exponent", self.path_loss_exponent, 0, 8)
        checks.check_number("gain_at_1m_db", self.gain_at_1m_db, -200, 100)
        checks.check_number("shadowing_db", self.shadowing_db, 0, 30)
        if self.distances_m is not None:
            if np.ndim(self.distances_m) != 1 or self.redraw:
                raise ValueError(
                    "`distances_m` must list a distance for each device, and leaves nothing to "
                    f"`redraw`, found {self.distances_m!r} and redraw={self.redraw}."
                )
            checks.check_range("distances_m", self.distances_m, 1, self.radius_m)
            object.__setattr__(self, "distances_m", tuple(map(float, self.distances_m)))

    @property
    def edge_gain(self) -> float:
        """The power gain at the edge, without shadowing."""
        return 10 ** (self.gain_at_1m_db / 10) * float(self.radius_m) ** -self.path_loss_exponent

    def distances(self, devices: tf.Tensor, seed: randomness.Seed) -> tf.Tensor:
        """The devices' distances in metres. Each depends on its id and the seed alone."""
        if self.distances_m is not None:
            return tf.gather(tf.constant(self.distances_m), devices)
        inner = (self.min_distance_m / self.radius_m) ** 2
        area = _placement(tf.convert_to_tensor(devices), randomness.as_seed(seed))[0]
        return float(self.radius_m) * tf.sqrt(inner + (1 - inner) * area)

    def relative_gains(self, devices: tf.Tensor, seed: randomness.Seed) -> tf.Tensor:
        """The devices' mean power gains, over `edge_gain`."""
        normal = _placement(tf.convert_to_tensor(devices), randomness.as_seed(seed))[1]
        nearness = tf.math.log(float(self.radius_m) / self.distances(devices, seed))
        shadowing = normal * (self.shadowing_db * math.log(10) / 10)
        return tf.exp(nearness * float(self.path_loss_exponent) + shadowing)


@randomness.kernel
def _placement(devices: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """A uniform and a standard normal draw for each device."""
    index = 2 * tf.cast(devices, tf.int64)
    area = randomness.uniform(randomness.words_at(index, seed)[0], tf.float32)
    radius, phase = randomness.polar_gaussian(*randomness.words_at(index + 1, seed), tf.float32)
    return tf.stack([area, math.sqrt(2) * radius * tf.cos(phase)])
