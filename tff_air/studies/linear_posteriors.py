"""Bayesian linear and softmax regression: the likelihood, the mode, and scores of samples."""

import abc
import collections
import dataclasses
import functools
import math
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import optimize, special
from scipy.sparse import linalg

from tff_air.simulation import streams
from tff_air.simulation.datasets import Dataset
from tff_air.studies import full_batches

BINS = 10


def linear_regression_data(examples: int = 500, features: int = 8, seed: int = 0) -> Dataset:
    """y = xᵀw + noise, with standard normal x, w and noise."""
    rng = streams.generator(seed, "linear regression")
    x = rng.normal(size=(examples, features))
    y = x @ rng.normal(size=features) + rng.normal(size=examples)
    dataset = Dataset.from_arrays(x, y, task="regression", name="linear")
    # The test examples are independent draws from a public distribution.
    return dataclasses.replace(dataset, exposures=())


def calibration(probabilities: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """Accuracy, log loss, and the expected calibration error over ten equal bins of confidence.

    Also each bin's `examples`, and the sums of their `confidence` and of their `hits`.
    """
    confidence, hits = probabilities.max(1), probabilities.argmax(1) == labels
    bins = np.minimum((confidence * BINS).astype(int), BINS - 1)
    terms = {"examples": None, "confidence": confidence, "hits": hits}
    sums = {name: np.bincount(bins, weights, BINS) for name, weights in terms.items()}
    return {
        "accuracy": hits.mean(),
        "log_loss": -np.log(probabilities[np.arange(len(labels)), labels]).mean(),
        "ece": np.abs(sums["hits"] - sums["confidence"]).sum() / len(labels),
        **{f"bin_{k}_{name}": each[k] for name, each in sums.items() for k in range(BINS)},
    }


class LinearPosterior(abc.ABC):
    """The posterior of [inputs + 1, outputs] weights, on centred inputs and a constant."""

    SCORES: tuple[str, ...]

    def __init__(self, dataset: Dataset, rows: np.ndarray, prior_std: float) -> None:
        inputs, self._test_x = (
            np.c_[x, np.ones(len(x))] for x in full_batches.centred_inputs(dataset)
        )
        self.examples = collections.OrderedDict(x=inputs.astype(np.float32), y=dataset.train["y"])
        self._x, self._y, self._test_y = inputs[rows], dataset.train["y"][rows], dataset.test["y"]
        self._shape, self._prior_precision = (inputs.shape[1], dataset.num_outputs), prior_std**-2

    @abc.abstractmethod
    def negative_log_likelihoods(self, weights: tf.Tensor, batch: Any) -> tf.Tensor: ...

    @property
    @abc.abstractmethod
    def mode(self) -> np.ndarray: ...

    @property
    @abc.abstractmethod
    def curvature(self) -> float:
        """The largest eigenvalue of the Hessian at the mode."""

    @abc.abstractmethod
    def gradient_bound(self, x: np.ndarray, y: np.ndarray) -> float:
        """A norm that the gradient on these examples stays below, over the posterior."""

    @abc.abstractmethod
    def statistics(self, weights: np.ndarray) -> np.ndarray:
        """What to average over the samples."""

    @abc.abstractmethod
    def scores(self, means: np.ndarray) -> dict[str, float]:
        """From the average of `statistics`."""


class SoftmaxPosterior(LinearPosterior):
    """Scored by the calibration of its mean prediction on the test examples."""

    SCORES = ("accuracy", "log_loss", "ece")

    def negative_log_likelihoods(self, weights: tf.Tensor, batch: Any) -> tf.Tensor:
        return tf.nn.sparse_softmax_cross_entropy_with_logits(batch["y"], batch["x"] @ weights)

    @functools.cached_property
    def mode(self) -> np.ndarray:
        targets = np.eye(self._shape[1])[self._y]

        def energy(flat: np.ndarray) -> tuple[float, np.ndarray]:
            logs = special.log_softmax(self._x @ flat.reshape(self._shape), 1)
            gradient = (self._x.T @ (np.exp(logs) - targets)).ravel() + self._prior_precision * flat
            return self._prior_precision * (flat @ flat) / 2 - np.sum(targets * logs), gradient

        start = np.zeros(math.prod(self._shape))
        return optimize.minimize(energy, start, jac=True, method="L-BFGS-B").x.reshape(self._shape)

    @functools.cached_property
    def curvature(self) -> float:
        p, size = special.softmax(self._x @ self.mode, 1), self.mode.size

        def times(flat: np.ndarray) -> np.ndarray:
            change = p * (self._x @ flat.reshape(self._shape))
            return (self._x.T @ (change - p * change.sum(1, keepdims=True))).ravel()

        hessian = linalg.LinearOperator((size, size), times, dtype=np.float64)
        start = streams.generator(0, "curvature").normal(size=size)
        return float(linalg.eigsh(hessian, 1, v0=start, tol=1e-6)[0][0]) + self._prior_precision

    def gradient_bound(self, x: np.ndarray, y: np.ndarray) -> float:
        # A prediction is within √2 of its one-hot label, whatever the weights.
        return float(np.linalg.norm(x, 2)) * math.sqrt(2 * len(x))

    def statistics(self, weights: np.ndarray) -> np.ndarray:
        return special.softmax(self._test_x @ weights, 1)

    def scores(self, means: np.ndarray) -> dict[str, float]:
        return calibration(means, self._test_y)


class GaussianPosterior(LinearPosterior):
    """Scored against its exact law, along the eigenvectors of its precision.

    `mean_error` is the root mean square error of the samples' mean, in standard deviations.
    `variance_ratio` is the mean of their variance over the exact one.
    """

    SCORES = ("mean_error", "variance_ratio")

    def __init__(
        self, dataset: Dataset, rows: np.ndarray, prior_std: float, noise_std: float
    ) -> None:
        super().__init__(dataset, rows, prior_std)
        self._noise_variance = float(noise_std) ** 2
        values, self._axes = np.linalg.eigh(self._x.T @ self._x / self._noise_variance)
        self._precisions = values[:, None] + self._prior_precision

    def negative_log_likelihoods(self, weights: tf.Tensor, batch: Any) -> tf.Tensor:
        errors = batch["x"] @ weights - batch["y"]
        return tf.reduce_sum(tf.square(errors), 1) / (2 * self._noise_variance)

    @functools.cached_property
    def mode(self) -> np.ndarray:
        pull = self._x.T @ self._y / self._noise_variance
        return self._axes @ (self._axes.T @ pull / self._precisions)

    @property
    def curvature(self) -> float:
        return float(self._precisions.max())

    def gradient_bound(self, x: np.ndarray, y: np.ndarray) -> float:
        # The gradient is Gaussian, so it passes six times its root mean square all but never.
        mean = x.T @ (x @ self.mode - y)
        spread = x.T @ x @ self._axes / np.sqrt(self._precisions.T)
        power = np.sum(mean**2) + self._shape[1] * np.sum(spread**2)
        return 6 * math.sqrt(power) / self._noise_variance

    def statistics(self, weights: np.ndarray) -> np.ndarray:
        standard = self._axes.T @ (weights - self.mode) * np.sqrt(self._precisions)
        return np.stack([standard, standard**2])

    def scores(self, means: np.ndarray) -> dict[str, float]:
        return {
            "mean_error": math.sqrt(np.mean(means[0] ** 2)),
            "variance_ratio": np.mean(means[1] - means[0] ** 2),
        }
