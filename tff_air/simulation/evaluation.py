"""Scores the server's weights on the test examples."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tff_air.radio import printing
from tff_air.simulation import batch_norms, model_copies, models, objectives, streams
from tff_air.simulation.datasets import Dataset
from tff_air.stack import keras_objects, keras_versions
from tff_air.stack.keras_introspection import KerasModel

_BATCH_SIZE = 1000
_CALIBRATION_EXAMPLES = 2000


class Evaluator:
    """Holds a Keras model, into which it loads the weights that it scores.

    TFF never updates batch normalization's moving statistics, so a trained model would be scored
    with those of an untrained one. They are measured here, on a fixed sample of training inputs.

    Args:
      model: A Keras 2 or Keras 3 model.
      dataset: Its test examples are scored.
      loss: In any form that Keras accepts. By default the one that the model was compiled with,
        or else cross-entropy for classes and mean squared error for a regression.
      metrics: Keras metrics, which are reported as `test_NAME`.

    Attributes:
      model: The model, with the weights that were scored last.
      loss: Takes the data set's labels and the model's outputs.
      output_activation: `softmax` or `sigmoid` if the outputs are logits, and else `None`.
      batch_norms: The layers whose statistics are measured on training inputs.
    """

    def __init__(
        self, model: KerasModel, dataset: Dataset, loss: Any = None, metrics: Sequence[Any] = ()
    ) -> None:
        self.model, self._dataset = model, dataset
        self._metrics = keras_objects.create_metrics(metrics, keras_versions.get_keras(model))
        self._prepare(dataset, _get_compiled_loss(model) if loss is None else loss)
        self._variables = tf.nest.flatten(models.get_model_variables(model))
        self.batch_norms = batch_norms.find_updated_batch_norms(
            model, models.get_sample_inputs(dataset)
        )
        self._load = tf.function(self._load_weights).get_concrete_function(
            [tf.TensorSpec(v.shape, v.dtype) for v in self._variables]
        )

    def __repr__(self) -> str:
        return printing.as_call(self, self.model, self._dataset)

    def __call__(self, weights: Any) -> dict[str, np.float32]:
        """Scores `tff.learning.models.ModelWeights`."""
        self._load([tf.convert_to_tensor(w) for w in (*weights.trainable, *weights.non_trainable)])
        return self._scores()

    def _prepare(self, dataset: Dataset, loss: Any) -> None:
        """Checks the model and selects the loss. Another task overrides this and `_scores`."""
        inputs = models.get_sample_inputs(dataset)
        outputs = _validate_outputs(model_copies.call_model(self.model, inputs), dataset)
        objective = objectives.build_objective(self.model, dataset, loss, inputs, outputs)
        self.loss, self.output_activation = objective.loss, objective.output_activation
        for name in self._metrics.keys() & {"accuracy", "rmse"}:
            raise ValueError(f"`test_{name}` is a built-in column. Give the metric another `name`.")
        self._label_encoders = {
            name: objectives.select_label_encoder(metric, metric.update_state, outputs.shape[1])
            for name, metric in self._metrics.items()
            if dataset.classes
        }
        x, y = dataset.test.values()
        self._batches = [
            (tf.constant(x[at : at + _BATCH_SIZE]), tf.constant(y[at : at + _BATCH_SIZE]))
            for at in range(0, len(y), _BATCH_SIZE)
        ]
        # AutoGraph converts a custom layer's Python control flow, as in Keras's `evaluate`.
        self._score = tf.function(self._score_batch).get_concrete_function(
            *(tf.TensorSpec([None, *column.shape[1:]], column.dtype) for column in (x, y))
        )

    def _scores(self) -> dict[str, np.float32]:
        for metric in self._metrics.values():
            metric.reset_state()
        sums = np.sum([self._score(*batch).numpy() for batch in self._batches], axis=0)
        loss, score = sums / len(self._dataset.test["y"])
        scores = {"loss": loss}
        scores |= {"accuracy": score} if self._dataset.classes else {"rmse": np.sqrt(score)}
        for name, metric in self._metrics.items():
            values = np.ravel(metric.result())
            for index, value in enumerate(values):
                scores[name if len(values) == 1 else f"{name}_{index}"] = value
        with np.errstate(over="ignore"):
            return {f"test_{name}": np.float32(value) for name, value in scores.items()}

    def _predict(self, x: Any) -> tf.Tensor:
        return self.model(self._dataset.split_inputs(x), training=False)

    def _load_weights(self, weights: list[tf.Tensor]) -> None:
        for variable, weight in zip(self._variables, weights, strict=True):
            variable.assign(weight)
        if self.batch_norms:
            rows = streams.generator(0, "calibration").permutation(len(self._dataset))
            with batch_norms.adopt_batch_statistics(self.batch_norms):
                self._predict(tf.constant(self._dataset.train["x"][rows[:_CALIBRATION_EXAMPLES]]))

    def _score_batch(self, x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        """The sums, over the batch, of the loss and of hits or squared errors in raw units."""
        outputs = self._predict(x)
        loss = tf.cast(self.loss(y, outputs), tf.float64) * tf.cast(tf.shape(y)[0], tf.float64)
        if self._dataset.classes:
            hits = tf.equal(self._predict_classes(outputs, y.dtype), y)
            scores = tf.cast(hits & ~tf.reduce_any(tf.math.is_nan(outputs), axis=1), tf.float64)
        else:
            outputs = tf.cast(outputs, y.dtype)
            if self.output_activation:
                outputs = getattr(tf.nn, self.output_activation)(outputs)
            scaling = self._dataset.target_scaling
            errors = tf.cast(outputs - y, tf.float64) * (scaling.spread if scaling else 1)
            scores = tf.reduce_mean(tf.square(errors), axis=1)
            if scaling:
                y, outputs = (value * scaling.spread + scaling.centre for value in (y, outputs))
        for name, metric in self._metrics.items():
            encode = self._label_encoders.get(name)
            metric.update_state(encode(y) if encode else y, outputs)
        return tf.stack([loss, tf.reduce_sum(scores)])

    def _predict_classes(self, outputs: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        if outputs.shape[1] == 1:
            return tf.cast(outputs[:, 0] > (0.0 if self.output_activation else 0.5), dtype)
        return tf.argmax(outputs, axis=1, output_type=dtype)


def _get_compiled_loss(model: KerasModel) -> Any:
    """Returns the `loss` that the model was compiled with, or `None`."""
    return next(iter(tf.nest.flatten(getattr(model, "loss", None))), None)


def _validate_outputs(outputs: Any, dataset: Dataset) -> np.ndarray:
    """Returns a model's outputs as an array, if they are one row for each example."""
    shapes = tf.nest.map_structure(lambda output: list(output.shape[1:]), outputs)
    if tf.is_tensor(outputs) and len(shapes) == 1:
        # A data set may lack some of the classes that a model has.
        has_spare_classes = dataset.classes and shapes[0] > dataset.num_outputs
        is_binary = shapes[0] == 1 and len(dataset.classes or ()) == 2
        if shapes[0] == dataset.num_outputs or has_spare_classes or is_binary:
            return np.asarray(outputs, np.float32)
    raise ValueError(
        f"The model must have one output for each of the {dataset.num_outputs} "
        f"{'classes' if dataset.classes else 'targets'}, in one tensor, found shape {shapes}."
    )
