"""A supervised data set, held in arrays."""

import collections
import dataclasses
import functools
import hashlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
import numpy.typing as npt

from tff_air.simulation import descriptions, streams
from tff_air.simulation.model_inputs import InputLayout

Inputs: TypeAlias = npt.ArrayLike | Mapping[str, npt.ArrayLike] | Sequence[npt.ArrayLike]

TASKS = ("classification", "regression")
TEST_FRACTION = 0.2
_FEW_CLASSES = 20
_MAX_CLASSES = 100_000
_MIN_PIXELS = 64
_FLOAT32_MAX = np.finfo(np.float32).max
_SCALED_BY_CLIENTS = (
    "its scaling comes from the clients' rows, and would be part of the model. Load it with "
    '`scale="test"`.'
)
_TESTED_ON_CLIENTS = (
    "its test examples were taken from the clients' own rows, and their scores have no noise. "
    "Give it separate, public `test_data`."
)
_AUTOMATIC_SPLIT = (
    "its test examples are a fifth of its own rows, and their scores have no noise. Give it "
    "separate, public `test_data`."
)
_INFERRED_FROM_CLIENTS = (
    "its task or classes depend on the clients' labels, and the model's outputs would reveal them. "
    "Set `task`, and note that every class needs a test example."
)
FEATURES_FROM_CLIENTS = (
    "whether its row identifiers are inputs depends on the clients' rows. Load it with "
    '`scale="test"`, or name them in `ignore_columns`.'
)
# Fingerprints of stored sweeps include every field of a `Dataset`, and omit these exposures.
_UNFINGERPRINTED_EXPOSURES = (_AUTOMATIC_SPLIT, _INFERRED_FROM_CLIENTS, FEATURES_FROM_CLIENTS)


@dataclasses.dataclass(frozen=True, eq=False)
class Scaling:
    """The map (value − centre) / spread. Arrays apply along the last axis."""

    centre: float | np.ndarray = 0.0
    spread: float | np.ndarray = 1.0

    def __repr__(self) -> str:
        centre, spread = (
            np.array2string(np.squeeze(each), precision=4, separator=", ", threshold=8, edgeitems=2)
            for each in (self.centre, self.spread)
        )
        return f"Scaling(centre={centre}, spread={spread})"

    @classmethod
    def standardizing(cls, values: np.ndarray, axis: int | tuple[int, ...] | None = 0) -> "Scaling":
        centre, spread = values.mean(axis, np.float64), values.std(axis, np.float64)
        # The deviation of a constant such as 0.1 is rounding error, not zero.
        return cls(centre, np.where(spread > 1e-12 * np.abs(centre), spread, 1.0))

    def apply(self, values: np.ndarray) -> np.ndarray:
        dtype = np.result_type(values.dtype, np.float32)
        scaled = np.subtract(values, self.centre, dtype=dtype)
        scaled /= np.asarray(self.spread, dtype)
        return scaled.astype(np.float32, copy=False)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Examples to train and test on. Make one with `load_dataset` or `Dataset.from_arrays`.

    Attributes:
      name: What plots and settings call it.
      train: `x` and `y` as the model sees them, one row for each example. `y` is an int32 index
        into `classes`, or a row of float32 targets, which are 0 or 1 for multi-label data.
      test: The same, for examples that no client holds.
      classes: The label of each class. `None` means regression or multi-label data.
      clients: Who holds each training example, if the data says so.
      features: The names of the inputs, if they have any.
      target: The name of what is predicted, if it has one.
      input_scaling: What turned the raw inputs into `x`.
      target_scaling: What turned the raw targets of a regression into `y`.
      exposures: How the test examples, scalings or classes reveal the clients' rows, in words.
      fingerprinted_exposures: Those of `exposures` that are part of a sweep's fingerprint.
    """

    name: str
    train: collections.OrderedDict[str, np.ndarray]
    test: collections.OrderedDict[str, np.ndarray]
    classes: tuple[Any, ...] | None
    clients: np.ndarray | None = None
    features: tuple[str, ...] | None = None
    target: str | None = None
    input_scaling: Scaling | None = None
    target_scaling: Scaling | None = None
    # Not a field, so not fingerprinted. `dataclasses.replace` still copies it.
    if TYPE_CHECKING:
        exposures: tuple[str, ...] = ()
    else:
        exposures: dataclasses.InitVar[tuple[str, ...]] = ()
    fingerprinted_exposures: tuple[str, ...] = dataclasses.field(init=False)

    def __post_init__(self, exposures: tuple[str, ...]) -> None:  # type: ignore[override]
        fingerprinted = tuple(text for text in exposures if text not in _UNFINGERPRINTED_EXPOSURES)
        object.__setattr__(self, "exposures", exposures)
        object.__setattr__(self, "fingerprinted_exposures", fingerprinted)

    @classmethod
    def from_arrays(
        cls,
        x: Inputs,
        y: npt.ArrayLike,
        test: tuple[Inputs, npt.ArrayLike] | None = None,
        *,
        clients: npt.ArrayLike | None = None,
        task: str | None = None,
        scale: bool | Literal["test"] | Scaling = False,
        name: str = "arrays",
    ) -> "Dataset":
        """Checks and converts a user's arrays.

        Args:
          x: The inputs, one row of any shape for each example. For a model with several inputs, a
            dict, tuple or list of such arrays.
          y: Labels (numbers, text or one-hot rows), rows of 0 and 1 for multi-label data, or one or
            more targets for each example.
          test: `(x, y)` to test on. By default a fifth of the rows, the same for every seed. A
            private run needs public test examples.
          clients: Who holds each row of `x`, for `partitions.Natural`.
          task: `classification` or `regression`. By default it is told from `y`.
          scale: `True` brings pixels to [0, 1], and standardizes other inputs and a regression's
            targets by the training rows. `"test"` goes by the test rows, as a private run needs. A
            `Scaling` is applied to the inputs.
          name: What to call the data.
        """
        layout = InputLayout.infer(x, y)
        x, y = _checked_pair(x, y, "", layout)
        owners = None if clients is None else np.asarray(clients).reshape(-1)
        if owners is not None and len(owners) != len(x):
            raise ValueError(f"`clients` must name {len(x)} rows' clients, found {len(owners)}.")
        if not (isinstance(scale, bool | Scaling) or scale == "test"):
            raise ValueError(f'`scale` must be a bool, "test" or a `Scaling`, found {scale!r}.')
        exposures = [_SCALED_BY_CLIENTS] * (scale is True)
        if test is None:
            exposures.append(_AUTOMATIC_SPLIT if owners is None else _TESTED_ON_CLIENTS)
            if len(x) < 2:
                raise ValueError("One example is too few to both train and test.")
            order = streams.generator(0, "test split").permutation(len(x))
            held_out, kept = map(np.sort, np.split(order, [max(1, int(TEST_FRACTION * len(x)))]))
            x, y, test_x, test_y = x[kept], y[kept], x[held_out], y[held_out]
            owners = None if owners is None else owners[kept]
        else:
            test_x, test_y = _checked_pair(*test, "test ", layout)
            _check_alike("x", x, test_x)
            _check_alike("y", y, test_y)

        fits = scale is True or scale == "test"
        input_scaling = scale if isinstance(scale, Scaling) else None
        if layout and scale:
            reference = x if scale is True else test_x
            input_scaling, layout = _fit_input_scalings(reference, layout, input_scaling)
        elif fits:
            input_scaling = _fit_scaling(x if scale is True else test_x)
        targets, classes = _encode_targets(np.concatenate([y, test_y]), task)
        if test is not None and not _is_determined_by(test_y, task, classes):
            exposures.append(_INFERRED_FROM_CLIENTS)
        target_scaling = None
        if classes is None:
            fitted = targets[: len(y)] if scale is True else targets[len(y) :]
            if fits and (task == "regression" or not _is_multi_label(fitted)):
                target_scaling = Scaling.standardizing(fitted)
            targets = (target_scaling or Scaling()).apply(targets)

        def examples(x: np.ndarray, y: np.ndarray) -> collections.OrderedDict[str, np.ndarray]:
            if input_scaling or layout or x.dtype.kind == "f":
                x = (input_scaling or Scaling()).apply(x)
            return collections.OrderedDict(x=x, y=y)

        create: Any = functools.partial(MultiInputDataset, layout=layout) if layout else cls
        return create(
            name,
            examples(x, targets[: len(y)]),
            examples(test_x, targets[len(y) :]),
            classes,
            owners,
            input_scaling=input_scaling,
            target_scaling=target_scaling,
            exposures=tuple(exposures),
        )

    def __len__(self) -> int:
        return len(self.train["y"])

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.train["x"].shape[1:]

    @property
    def input_specs(self) -> Any:
        """The `tf.TensorSpec` of each model input, in the structure of `split_inputs`."""
        import tensorflow as tf  # Loading data does not import TensorFlow.

        return tf.TensorSpec((None, *self.input_shape), self.train["x"].dtype.name)

    def split_inputs(self, x: Any) -> Any:
        """Returns a batch of `train["x"]`, an array or a tensor, as the model's inputs."""
        return x

    def unscale_inputs(self) -> "Dataset":
        """Returns the data without `input_scaling`, for a model that looks up ids in its inputs.

        An array does not say whether its integers are pixels, counts or token ids. Integers below
        10⁶ are restored exactly, as float32, and other values to within rounding error.
        """
        if (scaling := self.input_scaling) is None:
            return self

        def unscale(examples: Mapping[str, np.ndarray]) -> collections.OrderedDict[str, np.ndarray]:
            deviations = examples["x"] * np.asarray(scaling.spread, np.float64)
            values = deviations + scaling.centre
            rounding_error = 4 * np.finfo(np.float32).eps * (abs(deviations) + abs(scaling.centre))
            values = np.where(
                abs(values - values.round()) <= rounding_error, values.round(), values
            )
            return collections.OrderedDict(examples, x=values.astype(np.float32))

        train, test = unscale(self.train), unscale(self.test)
        return dataclasses.replace(self, train=train, test=test, input_scaling=None)

    @property
    def num_outputs(self) -> int:
        return len(self.classes) if self.classes else self.train["y"].shape[1]

    def __repr__(self) -> str:
        kind = f"{len(self.classes)} classes" if self.classes else "regression"
        kind += f" of `{self.target}`" if self.target else ""
        return (
            f"Dataset({self.name}: {len(self):,} training and {len(self.test['y']):,} test "
            f"examples of shape {self.input_shape}, {kind})"
        )

    def freeze(self) -> "Dataset":
        """Makes the arrays read-only, so that many runs can share them and their checksum."""
        for array in self._arrays():
            array.flags.writeable = False
        return self

    def describe(self) -> dict[str, Any]:
        """What identifies the data, wherever its files lie and whatever they are called."""
        may_change = any(array.flags.writeable for array in self._arrays())
        return {
            "train_examples": len(self),
            "test_examples": len(self.test["y"]),
            "input_shape": self.input_shape,
            "features": self.features,
            "target": self.target,
            "classes": self.classes,
            "sha256": self._checksum() if may_change else self._frozen_checksum,
        }

    def _arrays(self) -> list[np.ndarray]:
        arrays = (*self.train.values(), *self.test.values(), self.clients)
        return [array for array in arrays if array is not None]

    @functools.cached_property
    def _frozen_checksum(self) -> str:
        return self._checksum()

    def _checksum(self) -> str:
        digest = hashlib.sha256()
        for array in self._arrays():
            digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        for scaling in filter(None, (self.input_scaling, self.target_scaling)):
            digest.update(np.hstack([scaling.centre, scaling.spread]).astype(np.float32).tobytes())
        return digest.hexdigest()


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class MultiInputDataset(Dataset):
    """A `Dataset` whose `x` is a float32 matrix of several flattened, concatenated inputs.

    Attributes:
      layout: The structure, shapes and dtypes of the inputs.
    """

    layout: InputLayout = dataclasses.field(kw_only=True)

    @property
    def input_specs(self) -> Any:
        import tensorflow as tf  # Loading data does not import TensorFlow.

        pairs = zip(self.layout.shapes, self.layout.dtypes, strict=True)
        return self.layout.pack([tf.TensorSpec((None, *shape), dtype) for shape, dtype in pairs])

    def split_inputs(self, x: Any) -> Any:
        return self.layout.split(x)

    def unscale_inputs(self) -> Dataset:
        """Returns the data as it is, because integer inputs among several are not scaled."""
        return self

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"inputs": descriptions.describe(self.layout)}


def _checked_pair(
    x: Any, y: npt.ArrayLike, part: str, layout: InputLayout | None
) -> tuple[np.ndarray, np.ndarray]:
    x, y = layout.concatenate(x, f"{part}x") if layout else np.asarray(x), np.asarray(y)
    if not (x.ndim and y.ndim in (1, 2) and len(x) == len(y) and x.size and y.size):
        raise ValueError(
            f"The {part}x and y must have one row for each example, found shapes {x.shape} and "
            f"{y.shape}."
        )
    if x.dtype.kind not in "biuf":
        raise ValueError(f"The {part}x must hold real numbers, found {x.dtype}.")
    for name, values in ("x", x), ("y", y):
        if values.dtype.kind == "f" and not (fits := np.abs(values) <= _FLOAT32_MAX).all():
            row = np.argwhere(~fits)[0, 0]
            raise ValueError(
                f"The {part}{name}[{row}] holds NaN, or a value too large for float32."
            )
    x = x[:, None] if x.ndim == 1 else x
    y = y[:, 0] if y.shape[1:] == (1,) else y
    return x, _decode_labels(y, part) if y.dtype.kind in "OS" else y


def _decode_labels(y: np.ndarray, part: str) -> np.ndarray:
    try:
        labels = [label.decode() if isinstance(label, bytes) else str(label) for label in y.flat]
    except UnicodeDecodeError as error:
        raise ValueError(f"The {part}y has the label {error.object!r}, not in UTF-8.") from error
    return np.reshape(labels, y.shape)


def _check_alike(name: str, train: np.ndarray, test: np.ndarray) -> None:
    if train.shape[1:] != test.shape[1:] or (train.dtype.kind == "U") != (test.dtype.kind == "U"):
        raise ValueError(
            f"The test {name} must be like the training {name}, {train.dtype}{list(train.shape)}, "
            f"found {test.dtype}{list(test.shape)}."
        )


def _fit_scaling(x: np.ndarray) -> Scaling:
    # Standardizing a pixel that is nearly always dark would blow its rare values up.
    if x[0].size >= _MIN_PIXELS and x.min() >= 0 and 0 < x.max() <= 255:
        is_image = x.ndim > 2 or x.max() <= 1
        if is_image or x.dtype.kind != "f" or not np.any(x % 1):
            return Scaling(spread=float(x.max()))
    return Scaling.standardizing(x, axis=tuple(range(x.ndim - 1)))


def _fit_input_scalings(
    x: np.ndarray, layout: InputLayout, fixed_scaling: Scaling | None
) -> tuple[Scaling, InputLayout]:
    """Scales each float input and each uint8 image by itself. Other integers may be ids."""
    centre, spread, dtypes = np.zeros(x.shape[1]), np.ones(x.shape[1]), []
    for columns, shape, dtype in zip(
        layout.column_slices, layout.shapes, layout.dtypes, strict=True
    ):
        is_image = dtype == "uint8" and len(shape) > 1
        if is_image or np.dtype(dtype).kind == "f":
            scaling = fixed_scaling or _fit_scaling(x[:, columns].reshape(-1, *shape or [1]))
            centre[columns] = np.broadcast_to(scaling.centre, shape or [1]).ravel()
            spread[columns] = np.broadcast_to(scaling.spread, shape or [1]).ravel()
        dtypes.append("float32" if is_image else dtype)
    return Scaling(centre, spread), dataclasses.replace(layout, dtypes=tuple(dtypes))


def _is_multi_label(y: np.ndarray) -> bool:
    return y.shape[1] > 1 and y.dtype.kind != "U" and bool(np.isin(y, (0, 1)).all())


def _is_determined_by(y: np.ndarray, task: str | None, classes: tuple[Any, ...] | None) -> bool:
    """Returns whether the labels `y` alone give these classes, or likewise none."""
    try:
        return _encode_targets(y, task)[1] == classes
    except ValueError:
        return False


def _encode_targets(y: np.ndarray, task: str | None) -> tuple[np.ndarray, tuple[Any, ...] | None]:
    if task not in (None, *TASKS):
        raise ValueError(f"`task` must be one of {TASKS}, found {task!r}.")
    if y.ndim == 2 and task != "regression":
        if _is_multi_label(y) and (y.sum(axis=1) == 1).all():
            return y.argmax(axis=1).astype(np.int32), tuple(range(y.shape[1]))
        if task and not _is_multi_label(y):
            raise ValueError(
                f"Labels must be single values or rows of 0 and 1, found shape {y.shape}."
            )
        task = "regression"
    if (task or _guess_task(y)) == "regression":
        if y.dtype.kind == "U":
            raise ValueError(f"A regression needs numeric targets, found {str(y.flat[0])!r}.")
        return y.reshape(len(y), -1).astype(np.float64), None
    if y.dtype.kind == "f" and not np.any(y % 1) and float(np.abs(y).max()) < 2**63:
        y = y.astype(np.int64)
    classes, indices = np.unique(y, return_inverse=True)
    if not 2 <= len(classes) <= _MAX_CLASSES:
        raise ValueError(f"There must be 2 to {_MAX_CLASSES:,} classes, found {len(classes):,}.")
    return indices.astype(np.int32), tuple(classes.tolist())


def _guess_task(y: np.ndarray) -> str:
    if y.dtype.kind == "f" and np.any(y % 1):
        return "regression"
    values = np.unique(y)
    if y.dtype.kind == "U" or len(values) <= _FEW_CLASSES:
        return "classification"
    if (
        values[0] in (0, 1)
        and values[-1] - values[0] == len(values) - 1
        and len(values) < len(y) / 2
    ):
        return "classification"
    raise ValueError(
        f"The labels are {len(values)} different whole numbers from {values[0]:g} to "
        f"{values[-1]:g}. Set `task` to classification or regression."
    )
