"""Max pooling as comparisons of shifted slices. XLA's own gradient is a scatter, which is slow."""

import functools
import itertools

import numpy as np
import tensorflow as tf

from tff_air.runtime.graphs import Node
from tff_air.runtime.tracing.tracer import Tracer, on_cpu, rule
from tff_air.runtime.tracing.values import Value, as_tensors, is_padded
from tff_air.runtime.tracing.windows import Axis, scattered, spatial_axes

_MOST_TAPS = 25


def _taps(images: tf.Tensor, height: Axis, width: Axis) -> list[tf.Tensor]:
    """What each place in the window sees, in reading order."""
    paddings = [[0, 0], [height.before, height.after], [width.before, width.after], [0, 0]]
    padded = tf.pad(images, paddings, constant_values=images.dtype.min)

    def seen(axis: Axis, tap: int) -> slice:
        return slice(tap, tap + (axis.out - 1) * axis.stride + 1, axis.stride)

    places = itertools.product(range(height.window), range(width.window))
    return [padded[:, seen(height, i), seen(width, j)] for i, j in places]


@rule("MaxPool", "MaxPoolGrad")
def _pool(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value] | None:
    window = node.attrs["ksize"].list.i
    is_spatial = window[0] == window[3] == 1 and window[1] * window[2] <= _MOST_TAPS
    if not (on_cpu() and is_spatial) or any(map(is_padded, inputs)):
        return None
    images, *rest = as_tensors(inputs)
    height, width = spatial_axes(node, images.shape, window[1:3])
    taps = _taps(images, height, width)
    if node.op == "MaxPool":
        return [tracer.fence(functools.reduce(tf.maximum, taps))]

    # As in TensorFlow, the first of equal maxima takes the gradient.
    pooled, upstream = rest
    winner, zero = tf.constant(len(taps) - 1), tf.zeros([], images.dtype)
    for place in reversed(range(len(taps) - 1)):
        winner = tf.where(tf.equal(taps[place], pooled), place, winner)
    winner, upstream = tracer.fence(tf.broadcast_to(winner, pooled.shape)), tracer.fence(upstream)
    if all(a.stride == a.window and a.out * a.stride == a.size for a in (height, width)):
        places = np.arange(len(taps), dtype=np.int32).reshape(height.window, 1, width.window, 1)
        wins = tf.equal(winner[:, :, None, :, None], places)
        spread = tracer.fence(tf.where(wins, upstream[:, :, None, :, None], zero))
        return [tracer.fence(tf.reshape(spread, images.shape))]
    terms = []
    for place, (i, j) in enumerate(itertools.product(range(height.window), range(width.window))):
        term = tf.where(tf.equal(winner, place), upstream, zero)
        term = scattered(term, 1, i - height.before, height.stride, height.size)
        terms.append(scattered(term, 2, j - width.before, width.stride, width.size))
    return [tracer.fence(tf.add_n(terms))]
