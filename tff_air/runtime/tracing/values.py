"""What flows through a trace: tensors, and the things that XLA has no tensor for.

A NumPy array is a value known while tracing, which is how shapes become static.
"""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

Value = Any


class NotCompilableError(Exception):
    """Says why a part must run as plain TensorFlow."""


@dataclasses.dataclass(frozen=True)
class Unavailable:
    """A value that XLA cannot make. That matters only if something needs it."""

    reason: str


class Cell:
    """Mutable state, such as a variable. Its current value is in `Tracer.state`."""


@dataclasses.dataclass(frozen=True, eq=False)
class BatchSize:
    """The real number of examples, at least 1, in a batch that is padded to `capacity`.

    Attributes:
      whole: The size of the batch of images, if this is that of the parts that a dilated
        convolution cuts them into. The parts lie image by image, unlike in TensorFlow.
    """

    count: tf.Tensor
    capacity: int
    whole: "BatchSize | None" = None


@dataclasses.dataclass(frozen=True, eq=False)
class Padded:
    """A tensor of which only the first `count / capacity` along `axis` is real."""

    tensor: tf.Tensor
    axis: int
    size: BatchSize

    @property
    def length(self) -> tf.Tensor:
        """The real length of the padded axis."""
        return self.size.count * (self.tensor.shape[self.axis] // self.size.capacity)

    def filled(self, filler: Any) -> tf.Tensor:
        """The tensor with `filler` in its padding."""
        shape = [1] * self.tensor.shape.rank
        shape[self.axis] = self.tensor.shape[self.axis]
        is_real = np.arange(shape[self.axis], dtype=np.int32).reshape(shape) < self.length
        return tf.where(is_real, self.tensor, tf.constant(filler, self.tensor.dtype))


@dataclasses.dataclass(frozen=True, eq=False)
class Dims:
    """Integers from the shape of a `Padded`. Those marked `scales` shrink with the batch."""

    padded: np.ndarray
    scales: np.ndarray
    size: BatchSize

    def real(self) -> tf.Tensor:
        count = tf.cast(self.size.count, self.padded.dtype)
        return tf.where(self.scales, count * (self.padded // self.size.capacity), self.padded)


@dataclasses.dataclass(frozen=True, eq=False)
class Elements:
    """A data set with random access. An element lists its components in `tf.data`'s order.

    Attributes:
      draw: Names the one pass that was read, if the next may differ, as that of a shuffle does.
    """

    length: Value
    get: Callable[[Value], list[Value]]
    draw: Hashable = None


@dataclasses.dataclass(frozen=True, eq=False)
class TensorList:
    """`length` entries: the first rows of `stack`, or all of them `same`, or else all zeros."""

    capacity: int  # 0 until the loop that fills it is known
    length: Value
    stack: Value = None
    same: np.ndarray | Dims | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Outer:
    """The matrix `scale · leftᵀ right`. On its way here the scale was at most `peak`."""

    left: tf.Tensor
    right: tf.Tensor
    scale: tf.Tensor
    peak: tf.Tensor
    earlier: tuple["Outer", ...] = ()  # what it was before each change of scale


def check_available(value: Value) -> None:
    if isinstance(value, Unavailable):
        raise NotCompilableError(value.reason)


def as_tensor(value: Value) -> tf.Tensor:
    """The value as one tensor, for an op that knows nothing of this module."""
    if isinstance(value, np.ndarray):
        return tf.constant(value)
    if isinstance(value, tf.Tensor):
        return value
    if isinstance(value, Dims):
        return value.real()
    if isinstance(value, Outer):
        return value.scale * tf.matmul(value.left, value.right, transpose_a=True)
    check_available(value)
    if isinstance(value, Padded):
        raise NotCompilableError("a value's shape depends on the size of a short batch")
    raise NotCompilableError("a data set or a resource is used in a way that XLA cannot express")


def as_tensors(values: Sequence[Value]) -> list[tf.Tensor]:
    return [as_tensor(value) for value in values]


def static_shape(value: Value) -> tf.TensorShape:
    """The shape that XLA sees, padding included."""
    if isinstance(value, Padded):
        return value.tensor.shape
    if isinstance(value, Outer):
        return tf.TensorShape([value.left.shape[1], value.right.shape[1]])
    if isinstance(value, Dims):
        return tf.TensorShape(value.padded.shape)
    return tf.TensorShape((value if isinstance(value, np.ndarray) else as_tensor(value)).shape)


def is_padded(value: Value) -> bool:
    return isinstance(value, Padded | Dims)


def is_storable(value: Value) -> bool:
    return isinstance(value, tf.Tensor | np.ndarray | Padded | Dims | Outer)


def storage(value: Value) -> tf.Tensor:
    """The tensor that carries a value through a loop, a branch or a list. `like` undoes this."""
    return value.tensor if isinstance(value, Padded) else as_tensor(value)


def like(model: Value, tensor: tf.Tensor) -> Value:
    """`tensor`, padded as `model` is."""
    return dataclasses.replace(model, tensor=tensor) if isinstance(model, Padded) else tensor


def form_of(value: Value) -> Hashable:
    """Equal for values that one tensor can carry."""
    padding = (value.axis, value.size) if isinstance(value, Padded) else None
    return tuple(static_shape(value)), padding
