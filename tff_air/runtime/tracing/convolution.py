"""Convolutions as matrix products. Inside a loop, XLA's own are tens of times slower on a CPU.

A row of the left matrix holds the pixels that a few neighbouring outputs see, and the right one
holds the filter once for each of those outputs, shifted. With one output to a row this is the
usual im2col. With more, narrow layers copy fewer pixels and fill the vector units.
"""

import dataclasses
import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops
from tensorflow.compiler.xla import xla_data_pb2

from tff_air.runtime.graphs import Node
from tff_air.runtime.tracing.tracer import Tracer, on_cpu, rule
from tff_air.runtime.tracing.values import (
    NotCompilableError,
    Value,
    as_tensor,
    is_padded,
    static_shape,
)
from tff_air.runtime.tracing.windows import Axis, scattered, spatial_axes

_MOST_PATCH_ENTRIES = 2**27
_COPY_COST = 12  # of one entry of the left matrix, in multiply-adds
_BAND_COST = 60  # of one entry of the right one
_RUNS = xla_data_pb2.GatherDimensionNumbers(
    offset_dims=[1], start_index_map=[0], index_vector_dim=1
).SerializeToString()


@dataclasses.dataclass(frozen=True)
class _Product:
    """The layout of one convolution. A tile is `outputs` neighbouring outputs of one image row."""

    fence: Callable[[tf.Tensor], tf.Tensor] = dataclasses.field(compare=False)
    batch: int
    height: Axis
    width: Axis
    channels: int
    filters: int
    outputs: int

    @property
    def tiles(self) -> int:
        return -(-self.width.out // self.outputs)

    @property
    def step(self) -> int:
        """The pixels from one tile to the next."""
        return self.outputs * self.width.stride

    @property
    def seen(self) -> int:
        """The pixels that a tile sees in one row."""
        return (self.outputs - 1) * self.width.stride + self.width.span

    @property
    def shape(self) -> tuple[int, int, int]:
        """Rows, inner size and columns of the product."""
        inner = self.height.window * self.seen * self.channels
        return self.batch * self.height.out * self.tiles, inner, self.outputs * self.filters

    @property
    def is_banded(self) -> bool:
        return self.seen != self.width.window or self.outputs > 1

    @property
    def cost(self) -> float:
        rows, inner, columns = self.shape
        padded_columns = -(-columns // 8) * 8
        building = _BAND_COST * columns * self.is_banded
        return inner * (rows * (max(padded_columns, 16) + _COPY_COST) + building)

    def patches(self, images: tf.Tensor) -> tf.Tensor:
        height, width = self.height, self.width
        after = max((self.tiles - 1) * self.step + self.seen - width.before - width.size, 0)
        padded = tf.pad(
            images, [[0, 0], [height.before, height.after], [width.before, after], [0, 0]]
        )
        flat = self.fence(tf.reshape(self.fence(padded), [-1]))
        y, tile, i = np.ix_(*map(np.arange, (height.out, self.tiles, height.window)))
        row = y * height.stride + i * height.dilation
        in_image = ((row * padded.shape[2] + tile * self.step) * self.channels).astype(np.int32)
        starts = tf.range(self.batch)[:, None] * math.prod(padded.shape[1:]) + in_image.ravel()
        run = [self.seen * self.channels]
        runs = gen_xla_ops.xla_gather(
            flat, self.fence(tf.reshape(starts, [-1, 1])), run, _RUNS, False
        )
        return tf.reshape(
            self.fence(tf.ensure_shape(runs, [self.batch * in_image.size, *run])), self.shape[:2]
        )

    def images(self, patches: tf.Tensor) -> tf.Tensor:
        """The transpose of `patches`: adds the overlaps of the rows, then those of the tiles."""
        height, width, block = self.height, self.width, self.step * self.channels
        runs = self.fence(
            tf.reshape(patches, [self.batch, height.out, self.tiles, height.window, -1])
        )
        rows = tf.add_n(
            [
                scattered(
                    runs[:, :, :, i],
                    1,
                    i * height.dilation - height.before,
                    height.stride,
                    height.size,
                )
                for i in range(height.window)
            ]
        )
        rows, overlaps = self.fence(rows), -(-self.seen // self.step)
        blocks = max(self.tiles + overlaps - 1, -(-(width.before + width.size) // self.step))
        pieces = [scattered(rows, 3, -j * block, 1, block) for j in range(overlaps)]
        padded = self.fence(tf.add_n([scattered(p, 2, j, 1, blocks) for j, p in enumerate(pieces)]))
        padded = self.fence(tf.reshape(padded, [self.batch, height.size, -1, self.channels]))
        return padded[:, :, width.inside]

    def band(self, kernel: tf.Tensor) -> tf.Tensor:
        if self.is_banded:
            width = self.width
            copies = [
                scattered(kernel, 1, output * width.stride, width.dilation, self.seen)
                for output in range(self.outputs)
            ]
            kernel = self.fence(tf.stack(copies, axis=3))
        return tf.reshape(kernel, self.shape[1:])

    def kernel(self, band: tf.Tensor) -> tf.Tensor:
        """The transpose of `band`."""
        width, shape = self.width, [self.height.window, self.seen, self.channels, self.outputs, -1]
        band = self.fence(tf.reshape(band, shape))
        firsts = enumerate(range(0, self.step, width.stride))
        return tf.add_n([band[:, at : at + width.span : width.dilation, :, j] for j, at in firsts])

    def features(self, product: tf.Tensor) -> tf.Tensor:
        rows = self.fence(tf.reshape(product, [self.batch, self.height.out, -1, self.filters]))
        return rows[:, :, : self.width.out]

    def product(self, features: tf.Tensor) -> tf.Tensor:
        """The transpose of `features`."""
        padded = scattered(features, 2, 0, 1, self.tiles * self.outputs)
        return tf.reshape(self.fence(padded), self.shape[::2])


def _layout(tracer: Tracer, node: Node, images: list[int], kernel: list[int]) -> _Product:
    if images[3] != kernel[2] or 0 in images + kernel:
        raise NotCompilableError("XLA's grouped convolutions are slower than plain TensorFlow's")
    height, width = spatial_axes(node, images, kernel[:2])
    options = [
        _Product(tracer.fence, images[0], height, width, kernel[2], kernel[3], outputs)
        for outputs in range(1, min(width.out, 32) + 1)
    ]
    best = min(options, key=lambda each: each.cost)
    if math.prod(best.shape[:2]) > _MOST_PATCH_ENTRIES:
        raise NotCompilableError("a convolution is so large that plain TensorFlow is faster")
    return best


@rule("Conv2D", "Conv2DBackpropInput", "Conv2DBackpropFilter")
def _convolve(tracer: Tracer, node: Node, inputs: list[Value]) -> list[Value] | None:
    if not on_cpu() or any(map(is_padded, inputs)):
        return None
    wanted = {"Conv2DBackpropInput": 0, "Conv2DBackpropFilter": 1}.get(node.op)
    if wanted is not None and not (
        isinstance(inputs[wanted], np.ndarray) and inputs[wanted].size == 4
    ):
        raise NotCompilableError(f"the shape that `{node.op}` gives depends on the data")
    shapes = [
        list(map(int, v if i == wanted else static_shape(v))) for i, v in enumerate(inputs[:2])
    ]
    layout, (images, kernel, *upstream) = _layout(tracer, node, *shapes), map(as_tensor, inputs)
    if wanted == 0:
        product = tracer.once((layout, "product"), layout.product, upstream[0])
        band = tracer.once((layout, "band"), layout.band, kernel)
        return [layout.images(tf.matmul(product, band, transpose_b=True))]
    patches = tracer.once((layout, "patches"), layout.patches, images)
    if wanted is None:
        return [layout.features(patches @ tracer.once((layout, "band"), layout.band, kernel))]
    product = tracer.once((layout, "product"), layout.product, upstream[0])
    if product.shape[1] >= patches.shape[1]:
        return [layout.kernel(tf.matmul(patches, product, transpose_a=True))]
    # The product is faster with its longer side last.
    return [
        layout.kernel(tf.transpose(tracer.fence(tf.matmul(product, patches, transpose_a=True))))
    ]
