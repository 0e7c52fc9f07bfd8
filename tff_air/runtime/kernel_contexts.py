"""Private eager contexts, which make it possible to free what XLA has compiled.

TensorFlow stores XLA's executables in a cache that belongs to a device and has no eviction
(`DeviceCompilationCache`). Removing a function leaves its entry there; deleting the device frees
the cache. Each eager context creates its own devices, so kernels run in private contexts, and
deleting one affects neither the user's functions nor a kernel that is still running.
"""

import time
import weakref
from collections.abc import Callable

import tensorflow as tf
from tensorflow.python.eager import context, execute

FlatFunction = Callable[[list[tf.Tensor]], list[tf.Tensor]]

# A context has 11 idle threads, so several kernels share one. It is full once it has reached both
# limits. The count keeps the kernels of a large model from evicting each other in every round.
_MIN_KERNEL_COUNT = 8
_TARGET_BYTES = 2**26
# A linear fit of a compiled kernel's heap memory to its serialized size, on TensorFlow 2.22.
_BYTES_PER_KERNEL = 1_300_000
_BYTES_PER_SERIALIZED_BYTE = 45

# An output tensor has raw pointers to its context and device. The callback of its weak reference
# keeps them alive. An attribute of the tensor would too, but TensorFlow 2.14 never releases those.
_output_references: dict[int, weakref.ref] = {}


class KernelContext:
    """An eager context with CPU devices only. It is deleted with the last reference to it.

    Attributes:
      last_use_time: The `time.monotonic()` of the latest call of one of its functions.
    """

    def __init__(self) -> None:
        config = context.context().config
        # XLA runs on the calling thread and on the intra-op pool, which all contexts share.
        config.inter_op_parallelism_threads = 1
        self._context = context.Context(config=config)
        self._context.set_visible_devices(self._context.list_physical_devices("CPU"))
        self._kernel_count = self._estimated_bytes = 0
        self.last_use_time = time.monotonic()

    @property
    def is_full(self) -> bool:
        return self._kernel_count >= _MIN_KERNEL_COUNT and self._estimated_bytes >= _TARGET_BYTES

    def load_function(self, function: tf.types.experimental.ConcreteFunction) -> FlatFunction:
        """Copies a `jit_compile=True` function without captures into this context.

        The result has no reference to `function`, whose Python graph takes more memory than its
        executable.
        """
        name, output_count = function.name.decode(), len(function.outputs)
        for definition in *function.graph.as_graph_def().library.function, function.function_def:
            self._context.add_function_def(definition)
            self._estimated_bytes += _BYTES_PER_SERIALIZED_BYTE * definition.ByteSize()
        self._estimated_bytes += _BYTES_PER_KERNEL
        self._kernel_count += 1

        def call_function(inputs: list[tf.Tensor]) -> list[tf.Tensor]:
            self.last_use_time = time.monotonic()
            outputs = execute.quick_execute(name, output_count, inputs, None, self._context) or []
            for output in outputs:
                reference = weakref.ref(output, self._release_output)
                _output_references[id(reference)] = reference
            return outputs

        return call_function

    def _release_output(self, reference: weakref.ref) -> None:
        del _output_references[id(reference)]
