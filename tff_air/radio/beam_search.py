"""Gradient ascent on many beams side by side.

It uses real arithmetic and, for the devices, only sums and products: XLA's complex and
transcendental functions take several times as long on a CPU. *Columns* are float32[M, 2, rows, S]:
M subcarriers, the real and imaginary parts, and a complex vector for each of S beams.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import tensorflow as tf

# Gains are kept between these, so that float32 can divide by them and compare them.
TINY, HUGE = 1e-30, 1e30
_MOMENTUM = 0.85


class Beams(NamedTuple):
    """Columns of conjugated combiners, and of phases. Without a surface those have no rows."""

    weights: tf.Tensor
    phases: tf.Tensor


class Record(NamedTuple):
    """The best that each of S searches has seen: the most devices served, then the highest gain.

    Attributes:
      beams: Where it was seen.
      served: bool[M, N, S], the devices whose gain reaches the threshold there.
      number: float32[M, 1, S], how many they are.
      lowest: float32[M, 1, S], the lowest of their gains.
    """

    beams: Beams
    served: tf.Tensor
    number: tf.Tensor
    lowest: tf.Tensor

    def fittest(self, count: int) -> Beams:
        """The `count` best beams on each subcarrier, the best first.

        A beam that serves the same devices as a better one comes after all that do not.
        """
        number, lowest = (tf.cast(each[:, 0], tf.float64) for each in (self.number, self.lowest))
        # No difference between the logarithms makes up for one device.
        one_device = 2 * math.log(HUGE / TINY)
        merit = number * one_device + tf.math.log(lowest)
        ranked = tf.math.top_k(merit, merit.shape[1]).indices
        signs = tf.where(tf.gather(self.served, ranked, axis=2, batch_dims=1), 1.0, -1.0)
        alike = tf.matmul(signs, signs, transpose_a=True) >= signs.shape[1]
        places = tf.range(merit.shape[1])
        repeats = tf.reduce_any(alike & (places[:, None] < places), 1)
        kept = tf.math.top_k(-places - tf.where(repeats, merit.shape[1], 0), count).indices
        order = tf.gather(ranked, kept, batch_dims=1)
        return Beams(*(tf.gather(columns, order, axis=3, batch_dims=1) for columns in self.beams))


class Schedule(NamedTuple):
    """The course of a search. A pair is a first and a last value, joined geometrically.

    Attributes:
      steps: How many steps it takes. With quantised phases it takes twice as many.
      margin: How far above its goal a gain still pulls, as a fraction. A wide margin smooths
        local optima away, and a narrow one gives the true objective.
      stride: How far a step turns the combiner, in radians.
      stagger: How far along the margin's course the last search begins. From one wide margin, all
        searches would end in the same place.
    """

    steps: int
    margin: tuple[float, float]
    stride: tuple[float, float]
    stagger: float = 0.0


# How hard each device pulls on each beam, from the gains [M, N, S], the record and the margin.
Aim: TypeAlias = Callable[[tf.Tensor, Record, tf.Tensor], tf.Tensor]


class Matrix:
    """A complex matrix [M, rows, columns] that multiplies columns, as a real one twice its size."""

    def __init__(self, matrix: tf.Tensor) -> None:
        real, imag = (tf.cast(part(matrix), tf.float32) for part in (tf.math.real, tf.math.imag))
        self._forward = tf.concat([tf.concat([real, -imag], 2), tf.concat([imag, real], 2)], 1)
        self._adjoint = tf.transpose(self._forward, [0, 2, 1])

    def times(self, columns: tf.Tensor) -> tf.Tensor:
        return self._product(self._forward, columns)

    def adjoint_times(self, columns: tf.Tensor) -> tf.Tensor:
        return self._product(self._adjoint, columns)

    @staticmethod
    def _product(matrix: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
        subcarriers, _, _, count = columns.shape
        product = matrix @ tf.reshape(columns, [subcarriers, -1, count])
        return tf.reshape(product, [subcarriers, 2, -1, count])


@dataclasses.dataclass(frozen=True)
class Problem:
    """Channels that are scaled to a like size, so that 60 dB between devices does no harm.

    Attributes:
      direct: From the antennas to the N devices. A device that is left out has a row of zeros.
      surface: From the elements to the devices and from the antennas to the elements, or None.
      strength: float32[M, N, 1], the factor that turns a device's scaled power into its gain.
      threshold: float32[M, 1, 1], the positive gain from which a device is served.
      phase_bits: The resolution of the phases, or None if they are continuous.
    """

    direct: Matrix
    surface: tuple[Matrix, Matrix] | None
    strength: tf.Tensor
    threshold: tf.Tensor
    phase_bits: int | None

    def received(self, beams: Beams) -> tf.Tensor:
        """mᴴh for each scaled channel, as columns."""
        received = self.direct.times(beams.weights)
        if self.surface is None:
            return received
        to_surface, from_surface = self.surface
        reflected = _multiply(beams.phases, from_surface.times(beams.weights))
        return received + to_surface.times(reflected)

    def gains(self, received: tf.Tensor) -> tf.Tensor:
        return _inner(received, received) * self.strength

    def gradient(self, beams: Beams, pull: tf.Tensor) -> Beams:
        """Carries a gradient with respect to `received(beams)` back to the beams."""
        weights = self.direct.adjoint_times(pull)
        if self.surface is None:
            return Beams(weights, beams.phases)
        to_surface, from_surface = self.surface
        at_surface = to_surface.adjoint_times(pull)
        weights += from_surface.adjoint_times(_multiply(_conjugate(beams.phases), at_surface))
        return Beams(weights, _multiply(_conjugate(from_surface.times(beams.weights)), at_surface))

    def rounded(self, beams: Beams) -> Beams:
        """The nearest beams that the surface can form."""
        if self.phase_bits is None:
            return beams
        # Bisection, from the border between two phases: turn towards the target, by half as much
        # each time.
        border = math.pi / 2**self.phase_bits
        real, imag = math.cos(border), math.sin(border)
        for bit in range(self.phase_bits):
            cos, sin = math.cos(math.pi / 2 ** (bit + 1)), math.sin(math.pi / 2 ** (bit + 1))
            sin = tf.where(beams.phases[:, 1] * real >= beams.phases[:, 0] * imag, sin, -sin)
            real, imag = real * cos - imag * sin, real * sin + imag * cos
        return Beams(beams.weights, tf.stack([real, imag], 1))


def ascend(problem: Problem, start: Beams, aim: Aim, schedule: Schedule) -> Record:
    """Moves each beam the way that the devices pull it, and keeps the best place that it passes.

    Quantised phases move continuously too, but are judged and pulled where they round to. So small
    pulls add up until an element flips, and the others then make up for it.
    """
    steps = schedule.steps * (1 if problem.phase_bits is None else 2)

    def step(index: tf.Tensor, position: Beams, velocity: Beams, record: Record) -> tuple:
        progress = tf.cast(index, tf.float32) / steps
        margin = _between(*schedule.margin, head_start + (1 - head_start) * progress)
        stride = _between(*schedule.stride, progress)
        beams = problem.rounded(position)
        received = problem.received(beams)
        gains = problem.gains(received)
        record = _updated(record, beams, gains, problem.threshold)
        gradient = problem.gradient(beams, received * aim(gains, record, margin)[:, None])
        velocity = Beams(
            *(
                _MOMENTUM * old + stride * new
                for old, new in zip(velocity, _heading(position, gradient), strict=True)
            )
        )
        moved = Beams(position.weights + velocity.weights, position.phases + velocity.phases)
        return index + 1, _normalised(moved), velocity, record

    start = _normalised(start)
    subcarriers, devices, _ = problem.strength.shape
    count = start.weights.shape[-1]
    head_start = tf.constant([schedule.stagger * each / count for each in range(count)])
    nothing = tf.zeros([subcarriers, 1, count])
    blank = Record(start, tf.tile(nothing > 0, [1, devices, 1]), nothing - 1, nothing)
    state = tf.constant(0), start, Beams(*map(tf.zeros_like, start)), blank
    return tf.while_loop(lambda index, *_: index < steps, step, state)[-1]


def lowest_of(gains: tf.Tensor, members: tf.Tensor) -> tf.Tensor:
    """The lowest gain among each beam's members, as [M, 1, S]."""
    return tf.reduce_min(tf.where(members, gains, HUGE), 1, keepdims=True)


def _between(first: float, last: float, progress: tf.Tensor) -> tf.Tensor:
    return first * tf.exp(progress * math.log(last / first))


def _updated(record: Record, beams: Beams, gains: tf.Tensor, threshold: tf.Tensor) -> Record:
    served = gains >= threshold
    number = tf.reduce_sum(tf.cast(served, tf.float32), 1, keepdims=True)
    lowest = lowest_of(gains, served)
    better = (number > record.number) | (tf.equal(number, record.number) & (lowest > record.lowest))
    return tf.nest.map_structure(
        lambda new, old: tf.where(better if new.shape.rank == 3 else better[:, None], new, old),
        Record(beams, served, number, lowest),
        record,
    )


def _heading(position: Beams, gradient: Beams) -> Beams:
    """The gradient along the sphere and the circles. It turns m by 1 radian, a typical θₗ by 2."""
    weights, phases = position
    outward = tf.reduce_sum(weights * gradient.weights, [1, 2], keepdims=True)
    turn = gradient.phases - phases * _inner(phases, gradient.phases)[:, None]
    return Beams(
        _unit_norm(gradient.weights - weights * outward),
        _unit_norm(turn) * (2 * math.sqrt(phases.shape[2])),
    )


def _normalised(beams: Beams) -> Beams:
    weights, phases = beams
    return Beams(_unit_norm(weights), phases * tf.math.rsqrt(_inner(phases, phases))[:, None])


def _unit_norm(columns: tf.Tensor) -> tf.Tensor:
    return columns * tf.math.rsqrt(tf.reduce_sum(tf.square(columns), [1, 2], keepdims=True) + TINY)


def _inner(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """Re(ā b), entry by entry, as [M, rows, S]."""
    return a[:, 0] * b[:, 0] + a[:, 1] * b[:, 1]


def _multiply(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    real = a[:, 0] * b[:, 0] - a[:, 1] * b[:, 1]
    return tf.stack([real, a[:, 0] * b[:, 1] + a[:, 1] * b[:, 0]], 1)


def _conjugate(columns: tf.Tensor) -> tf.Tensor:
    return tf.stack([columns[:, 0], -columns[:, 1]], 1)
