"""Traces a stage into a callable, and keeps what XLA compiled for the next process like it."""

import collections
import dataclasses
import functools
import hashlib
import threading
from collections.abc import Callable, Hashable, Sequence

import cachetools
import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context

from tff_air.runtime import buffers
from tff_air.runtime.graphs import Program
from tff_air.runtime.kernel_contexts import FlatFunction, KernelContext
from tff_air.runtime.tracing import Tracer
from tff_air.runtime.tracing.tracer import on_cpu
from tff_air.runtime.tracing.values import NotCompilableError

# Maps a maker of tracers, given the client, and the inputs to the outputs.
Body = Callable[[Callable[..., Tracer], list[tf.Tensor]], list[tf.Tensor]]

_kernels: cachetools.LRUCache[Hashable, "Kernel"] = cachetools.LRUCache(512)
# In order of creation. New kernels go into the last one.
_contexts: list[KernelContext] = []
_MAX_CONTEXT_COUNT = 8
_cache_lock = threading.Lock()
_compilations = 0


def compilations() -> int:
    """How many programs the runtime has handed to XLA in this interpreter."""
    return _compilations


@dataclasses.dataclass(frozen=True)
class Kernel:
    """A compiled function, or the reason why there is none."""

    function: FlatFunction | None = None
    context: KernelContext | None = None
    refusal: str | None = None


def call(function: tf.types.experimental.ConcreteFunction, inputs: list[tf.Tensor]) -> list:
    """Calls a function of flat tensors, past the Python that matches them to its signature."""
    return context.context().call_function(function.name, inputs, len(function.outputs)) or []


def _load_kernel(function: tf.types.experimental.ConcreteFunction) -> Kernel:
    """Loads `function` into the newest context, and evicts the least recently used one if due."""
    if not on_cpu():
        # Another context's GPU is another device, to which every call would copy its inputs.
        return Kernel(functools.partial(call, function))
    with _cache_lock:
        if not _contexts or _contexts[-1].is_full:
            if len(_contexts) >= _MAX_CONTEXT_COUNT:
                _contexts.remove(min(_contexts, key=lambda candidate: candidate.last_use_time))
            _contexts.append(KernelContext())
            for key, kernel in list(_kernels.items()):
                if kernel.context is not None and kernel.context not in _contexts:
                    del _kernels[key]
        return Kernel(_contexts[-1].load_function(function), _contexts[-1])


def _first_line(message: str) -> str:
    return f"XLA refuses it: {message.strip().splitlines()[0][:300]}"


class Compiler:
    """Compiles one stage, with its programs' constants as inputs where that works.

    Args:
      key: Names the stage's structure.
      programs: The programs that it runs.
    """

    def __init__(self, key: Hashable, programs: Sequence[Program]) -> None:
        self._key = hashlib.blake2b(repr(key).encode()).digest()
        # Scalars travel in one vector for each dtype, since every input costs time in every call.
        scalars: dict[np.dtype, list[np.ndarray]] = collections.defaultdict(list)
        arrays: list[np.ndarray] = []
        self._places: dict[Program, list[tuple[Hashable, int | None]]] = {}
        for program in programs:
            places = self._places[program] = []
            for value in program.constants:
                group = arrays if value.ndim else scalars[value.dtype]
                places.append((len(arrays), None) if value.ndim else (value.dtype, len(group)))
                group.append(value)
        self._arrays: dict[Hashable, np.ndarray] = dict(enumerate(arrays))
        self._arrays.update({dtype: np.stack(values) for dtype, values in scalars.items()})

    @functools.cached_property
    def _constants(self) -> list[tf.Tensor]:
        return [tf.constant(array) for array in self._arrays.values()]

    @functools.cached_property
    def _values_key(self) -> bytes:
        return hashlib.blake2b(b"".join(each.tobytes() for each in self._arrays.values())).digest()

    def compile(
        self,
        variant: Hashable,
        body: Body,
        inputs: Sequence[tf.Tensor],
        rehearse: bool = False,
        insist: bool = True,
    ) -> Callable[[int, list[tf.Tensor]], list[tf.Tensor]]:
        """`body` as a function of a random key and of tensors shaped like `inputs`.

        Args:
          variant: Names all that `body` assumes, besides the stage and the shapes.
          body: What to trace.
          inputs: Examples of its inputs.
          rehearse: Whether they are harmless to run. Then XLA compiles here and once, rather
            than on every thread that calls first.
          insist: Whether to try again with the constants built in, since one may decide a shape.
        """
        key = self._key, variant, *(each._shape_tuple() for each in inputs)
        kernel = self._kernel(key, body, inputs, rehearse, lifted=True)
        if kernel.function is None and self._arrays and insist:
            kernel = self._kernel((key, self._values_key), body, inputs, rehearse, lifted=False)
        if (function := kernel.function) is None:
            raise NotCompilableError(kernel.refusal)
        return lambda key, tensors: function(
            [buffers.tensor(np.int64(key)), *self._constants, *tensors]
        )

    def _kernel(
        self, key: Hashable, body: Body, inputs: Sequence[tf.Tensor], rehearse: bool, lifted: bool
    ) -> Kernel:
        global _compilations
        with _cache_lock:
            if (kernel := _kernels.get(key)) is not None:
                return kernel

        def function(random_key: tf.Tensor, *tensors: tf.Tensor) -> list[tf.Tensor]:
            given = dict(zip(self._arrays, tensors, strict=False))

            def read(name: Hashable, index: int | None) -> tf.Tensor:
                return given[name] if index is None else given[name][index]

            readers = {
                program: [functools.partial(read, *place) for place in places]
                for program, places in self._places.items()
                if lifted
            }
            new_tracer = functools.partial(Tracer, True, random_key, constants=readers)
            return body(new_tracer, list(tensors[len(given) :]))

        examples = [tf.constant(0, tf.int64), *self._constants, *inputs]
        try:
            wrapped = tf.function(function, autograph=False, jit_compile=True)
            kernel = _load_kernel(wrapped.get_concrete_function(*examples))
            # Either way, XLA's refusals come now, and cannot be taken for errors in the data.
            if rehearse and kernel.function:
                kernel.function(examples)
            else:
                wrapped.experimental_get_compiler_ir(*examples)(stage="hlo_serialized")
            _compilations += 1
        except NotCompilableError as error:
            kernel = Kernel(refusal=str(error))
        except (TypeError, ValueError, tf.errors.OpError) as error:
            # Such as shapes that do not fit. Plain TensorFlow raises, if the data gets there.
            kernel = Kernel(refusal=_first_line(str(error)))
        with _cache_lock:
            _kernels[key] = kernel
        return kernel
