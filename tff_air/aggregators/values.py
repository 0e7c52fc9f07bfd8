"""The structures of float tensors that can be sent over the air."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf
import tensorflow_federated as tff

from tff_air.stack import federated

_FLOATS = (tf.float16, tf.bfloat16, tf.float32, tf.float64)


def tensor_specs(value_type: federated.Type) -> list[tf.TensorSpec]:
    """The tensors of `value_type` in order. Refuses all but floats of known shape."""
    if not isinstance(value_type, federated.Type):
        raise TypeError(
            f"`value_type` must be a TFF type, such as `tff.to_type` gives, found {value_type!r}."
        )
    specs = []
    for leaf in tff.structure.flatten(value_type):
        if not (isinstance(leaf, federated.TensorType) and _dtype(leaf) in _FLOATS):
            raise TypeError(
                "`value_type` must be an unplaced float tensor or a structure of them, "
                f"found {leaf} in {value_type}."
            )
        if leaf.shape is None or None in leaf.shape:
            raise TypeError(
                "Signals add up entry by entry, so `value_type` must have fully known shapes, "
                f"found {leaf} in {value_type}."
            )
        specs.append(tf.TensorSpec(leaf.shape, _dtype(leaf)))
    return specs


def check_weight_type(weight_type: federated.Type) -> None:
    if not (
        isinstance(weight_type, federated.TensorType)
        and weight_type.shape == ()
        and (_dtype(weight_type) in _FLOATS or _dtype(weight_type).is_integer)
    ):
        raise TypeError(
            f"`weight_type` must be a float or integer scalar type, found {weight_type!r}."
        )


def working_dtype(*dtypes: tf.DType) -> tf.DType:
    """The dtype for arithmetic on these. Half precision would overflow in a weighted sum."""
    return tf.float64 if tf.float64 in dtypes else tf.float32


def widened_type(value_type: federated.Type) -> federated.Type:
    """`value_type`, with each tensor in its working dtype."""
    if isinstance(value_type, federated.TensorType):
        dtype = working_dtype(_dtype(value_type))
        return federated.TensorType(dtype.as_numpy_dtype, value_type.shape)
    members = [(name, widened_type(t)) for name, t in tff.structure.iter_elements(value_type)]
    if value_type.python_container is None:
        return federated.StructType(members)
    return federated.StructWithPythonType(members, value_type.python_container)


def widened(tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    return [tf.cast(tensor, working_dtype(tensor.dtype)) for tensor in tensors]


def scaled(tensors: Sequence[tf.Tensor], factor: tf.Tensor) -> list[tf.Tensor]:
    """factor · tensor, widened. A factor of 0 gives 0, even from NaN."""
    return [tf.math.multiply_no_nan(x, tf.cast(factor, x.dtype)) for x in widened(tensors)]


def divided(tensors: Sequence[tf.Tensor], divisor: tf.Tensor) -> list[tf.Tensor]:
    """tensor / divisor, or 0 if that is 0."""
    return [tf.math.divide_no_nan(x, tf.cast(divisor, x.dtype)) for x in tensors]


def flatten(value: Any) -> list[tf.Tensor]:
    """A value's tensors, in the order of its TFF type. `tf.nest` would sort an `OrderedDict`."""
    if tf.is_tensor(value):
        return [value]
    return tff.structure.flatten(tff.structure.from_container(value, recursive=True))


def pack(value_type: federated.Type, tensors: Sequence[tf.Tensor]) -> Any:
    """Undoes `flatten`, into the Python containers of `value_type`."""
    if isinstance(value_type, federated.TensorType):
        return tensors[0]
    packed = tff.structure.pack_sequence_as(value_type, list(tensors))
    return tff.types.type_to_py_container(packed, value_type)


def _dtype(tensor_type: federated.TensorType) -> tf.DType:
    return tf.string if tensor_type.dtype.kind in "SU" else tf.as_dtype(tensor_type.dtype)
