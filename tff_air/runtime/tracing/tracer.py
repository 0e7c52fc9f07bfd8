"""Replays a program op by op into the `tf.function` that is being traced."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import tensor_util

from tff_air.runtime.graphs import Function, Node, Program
from tff_air.runtime.tracing.trusted_ops import TRUSTED
from tff_air.runtime.tracing.values import (
    Cell,
    NotCompilableError,
    Outer,
    Padded,
    Unavailable,
    Value,
    as_tensor,
    as_tensors,
    check_available,
    is_padded,
    static_shape,
)

# A rule gives a node's results, or None to leave the node to the next rule.
Rule = Callable[["Tracer", Node, list[Value]], list[Value] | None]
_RULES: dict[tuple[str, bool], list[Rule]] = {}
PADDED_OPERANDS = "*"  # stands for any op that has a padded operand
_LARGEST_FOLDED = 4096


def rule(*ops: str, compiled: bool = True, plain: bool = False) -> Callable[[Rule], Rule]:
    """Registers how `ops` are traced for XLA, for plain TensorFlow, or both."""

    def register(function: Rule) -> Rule:
        for op in ops:
            for mode, applies in (True, compiled), (False, plain):
                if applies:
                    _RULES.setdefault((op, mode), []).append(function)
        return function

    return register


@functools.cache
def on_cpu() -> bool:
    """Whether TensorFlow will place compiled code on a CPU, where some of XLA's ops are slow."""
    return not tf.config.list_logical_devices("GPU")


class Tracer:
    """The state of one trace, for the server or for one client.

    Args:
      compiled: Whether the trace is for XLA.
      key: The int64 key of stateful random ops, or None to leave them as they are.
      client: The client's place in the cohort, or None on the server.
      constants: What stands for each program's `constants`. Others are built in.
      pools: Whether gradients may be kept as their factors.

    Attributes:
      loops: How many loops the op that is being traced lies in.
      used_draws: The `Elements.draw` of each data set that has been passed over.
      taken_as_finite: The gradients that were said to be finite, unseen.
    """

    def __init__(
        self,
        compiled: bool,
        key: tf.Tensor | None,
        client: tf.Tensor | None = None,
        constants: Mapping[Program, Sequence[Callable[[], tf.Tensor]]] | None = None,
        pools: bool = False,
    ) -> None:
        self.compiled, self.key, self.client, self.pools = compiled, key, client, pools
        self.draws, self.failed = Cell(), Cell()
        self.state: dict[Cell, Value] = {
            self.draws: np.array(0, np.int64),
            self.failed: np.array(False),
        }
        self.resources: dict[bytes, Value] = {}
        self.loops = 0
        self.used_draws: set[Hashable] = set()
        self.taken_as_finite: set[Outer] = set()
        self._computed: dict[Hashable, Value] = {}
        # What later plain ops wait for, so that an assertion's message comes before their errors.
        self._assertions: dict[tf.Graph, list[Any]] = {}
        self._constants = constants or {}
        self._program_constants: Sequence[Callable[[], tf.Tensor]] | None = None

    def run(self, program: Program, arguments: Sequence[Value]) -> list[Value]:
        """Traces a whole program, on resources of its own."""
        outer = self.resources, self._program_constants
        self.resources, self._program_constants = {}, self._constants.get(program)
        if self.compiled:
            token = Unavailable("XLA has no strings")
        else:
            token = tf.strings.as_string(tf.raw_ops.Timestamp(), precision=6)
        self.call(program.initialize, [*arguments, token])
        results = self.call(program.main, [*arguments, token])
        self.resources, self._program_constants = outer
        return results

    def call(self, function: Function, arguments: Sequence[Value]) -> list[Value]:
        values = [[argument] for argument in arguments]
        for node in function.nodes[len(arguments) :]:
            values.append(self.apply(node, [values[place][i] for place, i in node.inputs]))
            if not self.compiled and _asserts(node):
                guards = [each for each in values[-1] if isinstance(each, tf.Tensor)]
                self._assertions.setdefault(tf.compat.v1.get_default_graph(), []).extend(guards)
        return [values[place][i] for place, i in function.results]

    def apply(self, node: Node, inputs: list[Value]) -> list[Value]:
        try:
            rules = _RULES.get((node.op, self.compiled), [])
            if not (node.stateful or node.functions or node.op == "IdentityN"):
                for each in inputs:
                    check_available(each)
            if any(map(is_padded, inputs)):
                rules = rules + _RULES[PADDED_OPERANDS, True]
            for each_rule in rules:
                if (results := each_rule(self, node, inputs)) is not None:
                    return results
            return self.emit(node, inputs)
        except NotCompilableError as error:
            if node.stateful or node.functions:
                raise
            return [Unavailable(str(error))] * len(node.dtypes)

    def op(self, op: str, inputs: list[Value], dtype: tf.DType, **attrs: Any) -> Value:
        """Traces a new op of one result through the rules. `T` is `dtype` unless given."""
        encoded = {name: _attr_value(value) for name, value in {"T": dtype, **attrs}.items()}
        given = {name: value for name, value in encoded.items() if value is not None}
        return self.apply(Node(op, op, [], given, [dtype]), inputs)[0]

    def emit(self, node: Node, inputs: list[Value]) -> list[Value]:
        """Adds the node as it is. For XLA, results that can be known now come back as arrays."""
        is_known = all(isinstance(each, np.ndarray) for each in inputs)
        if self.compiled and tf.string in node.dtypes:
            raise NotCompilableError("XLA has no strings")
        if self.compiled and (node.stateful or node.functions or tf.variant in node.dtypes):
            raise _untrusted(node)
        attrs = {**node.attrs, **{name: _retraced(node, name) for name in node.functions}}
        graph = tf.compat.v1.get_default_graph()
        with graph.control_dependencies(self._assertions.get(graph, [])):
            op = graph.create_op(node.op, as_tensors(inputs), attrs=attrs)
        outputs = list(op.outputs)
        if node.op == "Assert":
            self._assertions[graph] = [op]
        if not self.compiled:
            return outputs
        if is_known:
            outputs = [_folded(each) for each in outputs]
        if not all(static_shape(each).is_fully_defined() for each in outputs):
            raise NotCompilableError(f"the shape that `{node.op}` gives depends on the data")
        if node.op not in TRUSTED and not all(isinstance(each, np.ndarray) for each in outputs):
            raise _untrusted(node)
        return outputs

    def value_of(self, node: Node) -> Value:
        """A constant's value, or a random op's seeds."""
        if node.constant is None or self._program_constants is None:
            return node.value
        return self._program_constants[node.constant]()

    def fence(self, tensor: tf.Tensor) -> tf.Tensor:
        """Makes XLA store the tensor, by a loop that never runs.

        XLA fuses through reshapes and into every reader, which for images gives loops full of
        index divisions that compute each value many times. It drops its own barrier op too early.
        """
        return tf.while_loop(lambda _: tf.less(self.key, 0), lambda each: [-each], [tensor])[0]

    def once(
        self, name: Hashable, function: Callable[[tf.Tensor], Value], tensor: tf.Tensor
    ) -> Value:
        """`function(tensor)`, shared by forward and backward ops. XLA cannot see past a fence."""
        key = name, tensor.ref(), tf.compat.v1.get_default_graph()
        if key not in self._computed:
            self._computed[key] = function(tensor)
        return self._computed[key]

    def has_failed(self) -> tf.Tensor:
        return as_tensor(self.state[self.failed])

    def require(self, condition: Value) -> None:
        """Notes a failure, since XLA cannot raise. The part then runs again as plain TensorFlow."""
        if isinstance(condition, np.ndarray) and condition.all():
            return
        holds = condition.filled(True) if isinstance(condition, Padded) else as_tensor(condition)
        self.state[self.failed] = self.has_failed() | ~tf.reduce_all(holds)


def _asserts(node: Node) -> bool:
    """Whether it is the branch in which `tf.debugging` formats a message."""
    branches = node.functions.get("else_branch", [])
    return any(each.op == "Assert" for branch in branches for each in branch.nodes)


def _untrusted(node: Node) -> NotCompilableError:
    return NotCompilableError(f"the op `{node.op}` is not one that is compiled")


def _folded(tensor: tf.Tensor) -> Value:
    if (tensor.shape.num_elements() or 0) > _LARGEST_FOLDED:
        return tensor
    value = tensor_util.try_evaluate_constant(tensor)
    return tensor if value is None else np.asarray(value)


def _attr_value(value: Any) -> Any:
    if value is None:
        return None
    if isinstance(value, tf.DType):
        return tf.compat.v1.AttrValue(type=value.as_datatype_enum)
    return tf.compat.v1.AttrValue(**{"b" if isinstance(value, bool) else "i": value})


def _retraced(node: Node, attr: str) -> Any:
    """Adds the function that an op such as `MapDataset` calls by itself to the graph."""
    (function,) = node.functions[attr]

    def replay(*arguments: tf.Tensor) -> list[tf.Tensor]:
        return as_tensors(Tracer(compiled=False, key=None).call(function, arguments))

    specs = [tf.TensorSpec(None, argument.dtypes[0]) for argument in function.arguments]
    concrete = tf.function(replay, autograph=False).get_concrete_function(*specs)
    concrete.add_to_graph(tf.compat.v1.get_default_graph())
    return tf.compat.v1.AttrValue(func={"name": concrete.name})
