"""Recovers a cohort's examples from one aggregate of their gradients.

The gradient of any loss is Σ eᵢ · ∇f(xᵢ), where f is the model and eᵢ the loss's slope at example
i's outputs. The attack fits the inputs xᵢ and free vectors eᵢ. So it needs no labels, and eᵢ also
absorbs a client's fading and clipping. Where phases are not aligned, eᵢ is complex.
"""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from tff_air.radio import signals
from tff_air.simulation import model_copies
from tff_air.stack import keras_introspection, keras_versions
from tff_air.stack.keras_introspection import KerasModel
from tff_air.studies.audits.gradients import flat_gradient

MAX_INPUT_SIZE = 4096
# Tuned on MNIST, for inputs that run from 0 to 1.
_INPUT_RATE, _SLOPE_RATE, _WARM_UP_STEPS = 0.1, 0.03, 20
_PRIOR_WEIGHT, _PRIOR_RIDGE = 2.0, 0.02
_RELU_SOFTNESS = 0.1
_DEGREES_OF_FREEDOM = 3
_EXACT = 1e-4


class Reconstruction:
    """An attacker who knows the model, the number of examples, and some public inputs.

    It maximises a posterior: Student's t law for the noise, so that impulses do not mislead it,
    and a Gaussian prior from the public inputs.
    """

    def __init__(self, model: KerasModel, public: np.ndarray) -> None:
        self._shape = public.shape[1:]
        if math.prod(self._shape) > MAX_INPUT_SIZE:
            raise ValueError(
                f"The attack takes inputs of up to {MAX_INPUT_SIZE:,} values, found {self._shape}."
            )
        self._low, self._span = float(public.min()), float(np.ptp(public)) or 1.0
        self._public = ((public.reshape(len(public), -1) - self._low) / self._span).astype(
            np.float32
        )
        self._mean = self._public.mean(axis=0)
        covariance = np.atleast_2d(np.cov(self._public.T, bias=True))
        ridge = _PRIOR_RIDGE * np.eye(len(covariance))
        self._precision = np.linalg.inv(covariance + ridge).astype(np.float32)
        self._model = model_copies.copy_model(model, tf.constant(public[:1]))
        self._outputs = self._model(public[:1]).shape[1]
        self._softness: Any = _RELU_SOFTNESS
        layers = keras_introspection.list_layers(self._model)
        relu = keras_versions.get_keras(model).activations.relu
        for layer in layers:
            if getattr(layer, "activation", None) is relu:
                layer.activation = self._relu
        # XLA's convolutions are slow inside a loop.
        compiles = not any(hasattr(layer, "kernel_size") for layer in layers)
        self._fit = tf.function(self._descend, jit_compile=compiles, autograph=False)

    def __call__(
        self,
        aggregate: np.ndarray,
        examples: int,
        rng: np.random.Generator,
        *,
        is_aligned: bool = True,
        steps: int = 600,
    ) -> np.ndarray:
        """[examples, ...] inputs in no order, from the flat `aggregate`."""
        aggregate = np.nan_to_num(aggregate, posinf=0, neginf=0).clip(-1e15, 1e15)
        if examples == 1 and (exact := self._read_first_layer(aggregate)) is not None:
            return exact
        start = (self._public[rng.integers(len(self._public), size=examples)] + self._mean) / 2
        slopes = rng.normal(0, 0.02, [1 if is_aligned else 2, examples, self._outputs])
        found = self._fit(*(tf.constant(x, tf.float32) for x in (aggregate, start, slopes, steps)))
        return self._as_inputs(found).numpy()

    def _read_first_layer(self, aggregate: np.ndarray) -> np.ndarray | None:
        """One example gives a dense first layer the gradients x bᵀ and b, unless there is noise."""
        shapes = [variable.shape for variable in self._model.trainable_variables[:2]]
        size, units = len(self._mean), shapes[0][-1]
        if shapes != [(size, units), (units,)]:
            return None
        layer = aggregate[: (size + 1) * units].reshape(-1, units).astype(np.float64)
        kernel, bias = layer[:-1], layer[-1]
        if not bias.any():
            return None
        x = kernel @ bias / (bias @ bias)
        fits = np.linalg.norm(kernel - np.outer(x, bias)) <= _EXACT * np.linalg.norm(kernel)
        return x.reshape(1, *self._shape).astype(np.float32) if fits else None

    def _as_inputs(self, x: tf.Tensor) -> tf.Tensor:
        return tf.reshape(x * self._span + self._low, [-1, *self._shape])

    def _relu(self, z: tf.Tensor) -> tf.Tensor:
        """Its slope is the true step, whose own slope is a sigmoid's, so that units can switch."""

        @tf.custom_gradient
        def relu(z: tf.Tensor) -> Any:
            def backward(upstream: tf.Tensor) -> tf.Tensor:
                soft = tf.sigmoid(z / self._softness)
                return upstream * (soft + tf.stop_gradient(tf.cast(z > 0, z.dtype) - soft))

            return tf.nn.relu(z), backward

        return relu(z)

    def _predict(self, x: tf.Tensor, slopes: tf.Tensor) -> tf.Tensor:
        parts = []
        for slope in tf.unstack(slopes):
            with tf.GradientTape() as tape:
                outputs = self._model(self._as_inputs(x), training=False)
                loss = tf.reduce_sum(outputs * slope) / x.shape[0]
            parts.append(flat_gradient(tape, loss, self._model))
        if len(parts) == 1:
            return parts[0]
        grid = signals.Grid([parts[1].shape])
        real, imaginary = tf.unstack(grid.fill(parts[1:], tf.float32))
        return parts[0] + grid.read(tf.stack([-imaginary, real]))[0]

    def _descend(
        self, aggregate: tf.Tensor, x: tf.Tensor, slopes: tf.Tensor, steps: tf.Tensor
    ) -> tf.Tensor:
        """Adam with one step size for each example, while EM follows the noise's scale."""

        def step(done: tf.Tensor, point: Any, means: Any, powers: Any, variance: tf.Tensor) -> Any:
            progress = done / steps
            self._softness = _RELU_SOFTNESS * (1 - 0.8 * progress)
            with tf.GradientTape() as tape:
                tape.watch(point)
                squares = tf.square(self._predict(*point) - aggregate)
                trust = (_DEGREES_OF_FREEDOM + 1) / (_DEGREES_OF_FREEDOM * variance + squares)
                misfit = tf.reduce_sum(tf.stop_gradient(trust) * squares) / 2
            pulls = tape.gradient(misfit, point)
            pulls[0] += _PRIOR_WEIGHT * (point[0] - self._mean) @ self._precision
            means = [0.9 * old + 0.1 * new for old, new in zip(means, pulls, strict=True)]
            powers = [
                0.99 * old + 0.01 * tf.reduce_mean(tf.square(new), -1, keepdims=True)
                for old, new in zip(powers, pulls, strict=True)
            ]
            pace = (1 - progress) * tf.minimum((done + 1) / _WARM_UP_STEPS, 1)
            pace *= tf.sqrt(1 - 0.99 ** (done + 1))
            moves = [pace * m / (tf.sqrt(p) + 1e-12) for m, p in zip(means, powers, strict=True)]
            x = tf.clip_by_value(point[0] - _INPUT_RATE * moves[0], 0, 1)
            variance = variance * tf.reduce_mean(trust * squares) + 1e-14
            return done + 1, [x, point[1] - _SLOPE_RATE * moves[1]], means, powers, variance

        point = [x, slopes]
        means, powers = [0 * part for part in point], [0 * part[..., :1] for part in point]
        variance = 4 * tf.square(tf.reduce_mean(tf.minimum(tf.abs(aggregate), 1))) + 1e-14
        start = 0.0, point, means, powers, variance
        return tf.while_loop(lambda done, *_: done < steps, step, start)[1][0]
