"""Runs a stage: compiled where it can be, and as plain TensorFlow where it cannot."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tff_air.runtime import buffers, kernels
from tff_air.runtime.batches import Batches, Form, Packer
from tff_air.runtime.results import as_dataset
from tff_air.runtime.steps import Block, Leaf
from tff_air.runtime.tracing import Tracer, randomness
from tff_air.runtime.tracing.values import NotCompilableError, Value, as_tensors

# A leaf's value is a tensor or a data set. For clients it is a list or an array of them.
Values = Mapping[Leaf, Any]

# These may be given a data set that has no end.
_STOPPING_OPS = {
    "DatasetCardinality",
    "MakeIterator",
    "TakeDataset",
    "TakeWhileDataset",
    "ZipDataset",
}


class Stage:
    """What the server's and the clients' stages have in common.

    Attributes:
      refusals: Why it last ran as plain TensorFlow, for some clients or all. None before any run.
    """

    at_clients = False

    def __init__(self, block: Block, refusal: str | None = None) -> None:
        self.block = block
        self.programs = block.programs()
        self.refusals: set[str] | None = None
        self._refusal = refusal or self._obstacle()
        ops = {node.op for program in self.programs for node in program.nodes}
        may_stop_early = not ops.isdisjoint(_STOPPING_OPS)
        sequences = [leaf for leaf in block.parameters if leaf.is_sequence]
        self._packers = {leaf: Packer(may_stop_early) for leaf in sequences}
        self.tensor_parameters = [leaf for leaf in block.parameters if not leaf.is_sequence]

    def run(self, values: Values, num_clients: int, key: int) -> list[Any]:
        """The values of the block's results. `key` decides every stateful random draw."""
        raise NotImplementedError

    def rehearse(self, values: Values, num_clients: int) -> set[str]:
        """The `refusals` that a run on these values would have."""
        raise NotImplementedError

    def _obstacle(self) -> str | None:
        """What rules XLA out, whatever the data."""
        if any(leaf.is_sequence for leaf in self.block.results):
            return "it makes a data set"
        for leaf in self.block.parameters + self.block.results:
            if leaf.spec.dtype == tf.string:
                return "XLA has no strings"
            if not leaf.spec.shape.is_fully_defined():
                return f"a value of type {leaf.type} has an unknown shape"
        for node in (node for program in self.programs for node in program.nodes):
            if randomness.keeps_own_stream(node, self.at_clients):
                return f"`{node.op}` has a seed of its own, and keeps TensorFlow's stream"
        return None

    @functools.cached_property
    def compiler(self) -> kernels.Compiler:
        return kernels.Compiler((self.at_clients, self.block.key(self.programs)), self.programs)

    def pack(self, values: Values, num_clients: int, key: int) -> list[Batches]:
        """The data of each sequence among the parameters."""
        if self._refusal is not None:
            raise NotCompilableError(self._refusal)
        return [
            packer.pack(
                values[leaf] if leaf.per_client else [values[leaf]] * num_clients, key ^ place
            )
            for place, (leaf, packer) in enumerate(self._packers.items())
        ]

    def arguments(
        self,
        tensors: Sequence[tf.Tensor],
        forms: Sequence[Form],
        widths: Sequence[int],
        client: Value,
    ) -> list[Value]:
        """The block's arguments, from the tensor parameters and then each sequence's tensors."""
        values: dict[Leaf, Value] = {
            leaf: tf.gather(tensor, client) if leaf.per_client else tensor
            for leaf, tensor in zip(self.tensor_parameters, tensors, strict=False)
        }
        start = len(self.tensor_parameters)
        for leaf, form, width in zip(self._packers, forms, widths, strict=True):
            values[leaf] = form.elements(client, tensors[start : start + width])
            start += width
        return [values[leaf] for leaf in self.block.parameters]

    @functools.cached_property
    def plain_function(self) -> Callable[[int, int, Sequence[Any]], list[Any]]:
        """Maps a key, a client, and the block's arguments and running totals to its results."""
        leaves = self.block.parameters + self.block.totals

        def trace(key: tf.Tensor, client: tf.Tensor, *inputs: tf.Tensor) -> list[tf.Tensor]:
            tracer = Tracer(False, key, client if self.at_clients else None)
            return as_tensors(self.block.trace(tracer, inputs))

        specs = [tf.TensorSpec([], tf.int64)] * 2 + [leaf.spec for leaf in leaves]
        function = tf.function(trace, autograph=False).get_concrete_function(*specs)

        def run(key: int, client: int, inputs: Sequence[Any]) -> list[Any]:
            tensors = [buffers.tensor(np.int64(each)) for each in (key, client)]
            tensors += [leaf.as_tensor(value) for value, leaf in zip(inputs, leaves, strict=True)]
            pairs = zip(kernels.call(function, tensors), self.block.results, strict=True)
            return [as_dataset(v, leaf.type) if leaf.is_sequence else v for v, leaf in pairs]

        return run


class ServerStage(Stage):
    """Work that is done once."""

    def run(self, values: Values, num_clients: int, key: int) -> list[Any]:
        self.refusals = set()
        try:
            kernel = self._prepare(values, key, is_real=True)
        except NotCompilableError as error:
            self.refusals.add(str(error))
        else:
            failed, *results = kernel()
            if not failed._numpy():
                return results
        return self.plain_function(key, 0, [values[leaf] for leaf in self.block.parameters])

    def rehearse(self, values: Values, num_clients: int) -> set[str]:
        try:
            self._prepare(values, 0, is_real=False)
        except NotCompilableError as error:
            return {str(error)}
        return set()

    def _prepare(self, values: Values, key: int, is_real: bool) -> Callable[[], list[tf.Tensor]]:
        data = self.pack(values, 1, key)
        forms = tuple(each.form(*(a.item() for a in each.size_classes())) for each in data)
        widths = [len(each.tensors) for each in data]

        def body(new_tracer: Callable[..., Tracer], tensors: list[tf.Tensor]) -> list[tf.Tensor]:
            tracer = new_tracer(None)
            arguments = self.arguments(tensors, forms, widths, np.array(0, np.int32))
            results = as_tensors(self.block.trace(tracer, arguments))
            return [tracer.has_failed(), *results]

        inputs = [values[leaf] for leaf in self.tensor_parameters]
        inputs += [tensor for each in data for tensor in each.tensors]
        # On made-up values, a loop might never end.
        kernel = self.compiler.compile(forms, body, inputs, rehearse=is_real)
        return functools.partial(kernel, key, inputs)
