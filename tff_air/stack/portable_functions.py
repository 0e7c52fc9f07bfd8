"""Calls a traced TensorFlow function in another graph, on that graph's own resources.

TFF builds each computation in a new graph, which cannot use outside variables. A Keras model is
therefore traced once, and each graph substitutes its own variables for those that were captured.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import tensorflow as tf


@contextlib.contextmanager
def eager_mode() -> Iterator[None]:
    """Executes eagerly. Unlike `tf.init_scope`, it also leaves the graphs that TFF builds."""
    # The new graph hides the current one's variable creators, through which TFF lists variables.
    with tf.Graph().as_default(), tf.__internal__.eager_context.eager_mode():
        yield


def is_eager(tensor: tf.Tensor) -> bool:
    return isinstance(tensor, tf.__internal__.EagerTensor)


class PortableFunction:
    """A function that is traced once, for the argument specifications `specs`.

    Attributes:
      variables: The variables that the function reads or assigns.
      table_handles: The handles of its other resources, which are lookup tables.
    """

    def __init__(self, function: Callable[..., Any], *specs: Any) -> None:
        def call_without_global_seed(*arguments: Any) -> Any:
            # With a global seed, every client on TFF's runtime would draw the same numbers.
            tf.compat.v1.get_default_graph().seed = None
            return function(*arguments)

        self._function = tf.function(call_without_global_seed)
        self._concrete = self._function.get_concrete_function(*specs)
        self._captures = list(self._concrete.captured_inputs)
        self.variables: list[tf.Variable] = list(self._concrete.variables)
        handle_ids = {id(variable.handle) for variable in self.variables}
        self.table_handles = [
            capture
            for capture in self._captures
            if capture.dtype == tf.resource and id(capture) not in handle_ids
        ]
        # TFF's graphs cannot capture an eager tensor, such as the mean of a `Normalization` layer.
        self._constants = {
            id(capture): capture.numpy()
            for capture in self._captures
            if is_eager(capture) and capture.dtype != tf.resource
        }

    def __call__(self, resources: Mapping[int, Any], *arguments: Any) -> Any:
        """Calls the function on other resources.

        Args:
          resources: The variable or table to use, by the `id` of the handle that was captured.
          *arguments: Tensors that match `specs`.
        """

        def substitute(capture: tf.Tensor) -> tf.Tensor:
            resource = resources.get(id(capture))
            if isinstance(resource, tf.Variable):
                resource.read_value()  # A gradient tape watches only the variables that are read.
                return resource.handle
            if resource is not None:
                return resource.resource_handle
            return (
                tf.constant(self._constants[id(capture)])
                if id(capture) in self._constants
                else capture
            )

        self._concrete.set_external_captures([substitute(capture) for capture in self._captures])
        try:
            return self._concrete(*arguments)
        finally:
            self._concrete.set_external_captures(self._captures)
