"""Packs several model inputs into one float32 matrix, and restores them from it."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

# float32 represents every integer up to this magnitude.
_MAX_EXACT_INTEGER = 2**24


@dataclasses.dataclass(frozen=True)
class InputLayout:
    """Describes several inputs that are flattened and concatenated along axis 1.

    Attributes:
      container: `dict`, `list` or `tuple`.
      keys: The key of each input in a dict, or else its index.
      shapes: The shape of one example of each input.
      dtypes: The NumPy dtype name of each input.
    """

    container: type
    keys: tuple[Any, ...]
    shapes: tuple[tuple[int, ...], ...]
    dtypes: tuple[str, ...]

    @classmethod
    def infer(cls, x: Any, y: Any) -> "InputLayout | None":
        """Returns the layout of `x`, or `None` if it is one array or a sequence of its rows."""
        container: type
        if isinstance(x, Mapping):
            container, keys, values = dict, tuple(x), list(x.values())
        elif isinstance(x, list | tuple) and _is_input_sequence(x, y):
            container = list if isinstance(x, list) else tuple
            keys, values = tuple(range(len(x))), list(x)
        else:
            return None
        if not values:
            raise ValueError("`x` must have at least one input, found an empty dict.")
        arrays = [np.asarray(value) for value in values]
        shapes = tuple(array.shape[1:] for array in arrays)
        return cls(container, keys, shapes, tuple(array.dtype.name for array in arrays))

    @property
    def column_slices(self) -> list[slice]:
        """The columns of each input in the matrix."""
        offsets = np.cumsum([0, *map(math.prod, self.shapes)]).tolist()
        return list(map(slice, offsets, offsets[1:]))

    def concatenate(self, x: Any, name: str) -> np.ndarray:
        """Validates `x` against the layout, and returns it as a matrix. `name` is for errors."""
        if isinstance(x, Mapping):
            keys = set(x)
        else:
            keys = set(range(len(x))) if isinstance(x, list | tuple) else set()
        if keys != set(self.keys):
            raise ValueError(
                f"The {name} must be a {self.container.__name__} of the inputs {list(self.keys)}, "
                f"found {type(x).__name__} with {len(keys)}."
            )
        arrays = [np.asarray(x[key]) for key in self.keys]
        for key, array, shape, dtype in zip(
            self.keys, arrays, self.shapes, self.dtypes, strict=True
        ):
            expected_shape = (*arrays[0].shape[:1], *shape)
            if array.shape != expected_shape or not (array.ndim and array.size):
                raise ValueError(
                    f"The {name}[{key!r}] must have one row of shape {shape} for each example, "
                    f"found the shapes {[array.shape for array in arrays]}."
                )
            _validate_values(f"{name}[{key!r}]", array, dtype)
        return np.concatenate([array.reshape(len(array), -1) for array in arrays], axis=1)

    def split(self, x: Any) -> Any:
        """Returns the inputs in a batch of the matrix, which is a NumPy array or a tensor."""
        inputs = []
        for columns, shape, dtype in zip(self.column_slices, self.shapes, self.dtypes, strict=True):
            if isinstance(x, np.ndarray):
                inputs.append(x[:, columns].reshape(-1, *shape).astype(dtype))
            else:
                import tensorflow as tf  # Loading data does not import TensorFlow.

                inputs.append(tf.cast(tf.reshape(x[:, columns], (-1, *shape)), dtype))
        return self.pack(inputs)

    def pack(self, values: Sequence[Any]) -> Any:
        """Returns one value for each input in the user's container."""
        if self.container is dict:
            return dict(zip(self.keys, values, strict=True))
        return self.container(values)


def _is_input_sequence(x: Sequence[Any], y: Any) -> bool:
    """Returns whether `x` is a sequence of inputs, as opposed to a sequence of rows."""
    if not x or not all(getattr(value, "shape", ()) for value in x):
        return False
    row_count = np.shape(y)[:1]
    if (len(x),) == row_count and len({tuple(value.shape) for value in x}) == 1:
        return False
    return tuple(x[0].shape[:1]) == row_count


def _validate_values(name: str, array: np.ndarray, dtype: str) -> None:
    if array.dtype.kind not in "biuf":
        raise ValueError(f"The {name} must hold real numbers, found {array.dtype}.")
    if np.dtype(dtype).kind == "f":
        return
    if array.dtype != dtype and not np.array_equal(array, array.astype(dtype)):
        raise ValueError(f"The {name} must hold values of the training data's dtype, {dtype}.")
    if max(int(array.max()), -int(array.min())) > _MAX_EXACT_INTEGER:
        raise ValueError(
            f"The {name} has integers beyond ±{_MAX_EXACT_INTEGER:,}, which float32 cannot hold "
            "exactly. Renumber the ids from 0, or convert quantities to floats."
        )
