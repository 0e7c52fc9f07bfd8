"""Where the windows of a convolution or a pooling lie."""

import dataclasses
from collections.abc import Sequence

import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops

from tff_air.runtime.graphs import Node
from tff_air.runtime.tracing.values import NotCompilableError


@dataclasses.dataclass(frozen=True)
class Axis:
    """`size` pixels, padded `before` and `after`, under a window of `window` taps."""

    size: int
    window: int
    stride: int
    dilation: int
    before: int = 0
    after: int = 0

    @property
    def span(self) -> int:
        return (self.window - 1) * self.dilation + 1

    @property
    def padded(self) -> int:
        return self.before + self.size + self.after

    @property
    def out(self) -> int:
        return (self.padded - self.span) // self.stride + 1

    @property
    def inside(self) -> slice:
        return slice(self.before, self.before + self.size)


def spatial_axes(node: Node, images: Sequence[int], window: Sequence[int]) -> list[Axis]:
    """The height and the width, for images of this shape."""
    attrs, axes = node.attrs, []
    strides = attrs["strides"].list.i
    if attrs["data_format"].s != b"NHWC" or strides[0] != 1 or strides[3] != 1:
        raise NotCompilableError(f"`{node.op}` is compiled for NHWC images only")
    for i in 1, 2:
        dilation = attrs["dilations"].list.i[i] if "dilations" in attrs else 1
        axis = Axis(images[i], window[i - 1], strides[i], dilation)
        before = after = 0
        if attrs["padding"].s == b"EXPLICIT":
            before, after = attrs["explicit_paddings"].list.i[2 * i : 2 * i + 2]
        elif attrs["padding"].s == b"SAME":
            missing = max((axis.size - 1) // axis.stride * axis.stride + axis.span - axis.size, 0)
            before, after = missing // 2, missing - missing // 2
        axes.append(dataclasses.replace(axis, before=before, after=after))
        if axes[-1].out < 1:
            raise NotCompilableError(f"the window of `{node.op}` is larger than its image")
    return axes


def scattered(tensor: tf.Tensor, axis: int, first: int, step: int, length: int) -> tf.Tensor:
    """Zeros of `length` along `axis`, with entry i of `tensor` at `first + i * step` if it fits."""
    shape = tensor.shape.as_list()
    after = length - first - (shape[axis] - 1) * step - 1
    low, high, gaps = (
        [n * (i == axis) for i in range(len(shape))] for n in (first, after, step - 1)
    )
    padded = gen_xla_ops.xla_pad(tensor, tf.zeros([], tensor.dtype), low, high, gaps)
    return tf.ensure_shape(padded, [*shape[:axis], length, *shape[axis + 1 :]])
