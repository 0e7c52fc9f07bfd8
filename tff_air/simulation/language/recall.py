"""The loss and the recalls of next-word prediction, counted in one way for every predictor."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tff_air.simulation.datasets import Dataset
from tff_air.simulation.evaluation import Evaluator
from tff_air.simulation.language.text import Text
from tff_air.simulation.language.vocabulary import FIRST_WORD, PADDING
from tff_air.stack import keras

RECALLS = {"top1_recall": 1, "top3_recall": 3}
# A run's columns. Top-1 recall is the accuracy that every other run's plots and sweeps know.
COLUMNS = {"loss": "test_loss", "top1_recall": "test_accuracy", "top3_recall": "test_top3_recall"}
_LOGITS_PER_BATCH = 2**20


class NextWordLoss(keras.losses.Loss):
    """The mean cross-entropy, in nats, of all but padding. The unknown word is a word here."""

    def __repr__(self) -> str:
        return "NextWordLoss()"

    def __call__(self, y_true: tf.Tensor, y_pred: tf.Tensor, sample_weight: Any = None) -> Any:
        # Keras's own `ignore_class` gives shapes that depend on the data, so it is not compiled.
        if sample_weight is not None:
            raise ValueError("`NextWordLoss` takes no `sample_weight`.")
        return tf.math.divide_no_nan(_total_loss(y_true, y_pred), _count(_is_word(y_true)))


def hits(targets: tf.Tensor, logits: tf.Tensor) -> dict[str, tf.Tensor]:
    """How many targets are among the 1 and the 3 best words, and the `count` of targets.

    The unknown word is never suggested, so such a target is a miss. Padding is not counted. A tie
    goes to the lower id, where `in_top_k` would call every tied word a hit, and NaN hits nothing.
    """
    ids, target = tf.range(logits.shape[-1]), targets[..., None]
    own = tf.reduce_sum(tf.where(tf.equal(ids, target), logits, 0.0), axis=-1, keepdims=True)
    is_behind = tf.where(ids < target, logits < own, logits <= own) | (ids < FIRST_WORD)
    ranks = tf.reduce_sum(tf.cast(~is_behind, tf.int32), axis=-1)
    can_hit = (targets >= FIRST_WORD) & ~tf.math.is_nan(own[..., 0])
    found = {name: _count(can_hit & (ranks < best)) for name, best in RECALLS.items()}
    return found | {"count": _count(_is_word(targets))}


def sums(targets: Any, logits: Any) -> dict[str, tf.Tensor]:
    """The `hits`, and the total `loss`."""
    targets, logits = tf.convert_to_tensor(targets), tf.convert_to_tensor(logits)
    return {"loss": _total_loss(targets, logits), **hits(targets, logits)}


def pooled(batches: Iterable[Mapping[str, Any]]) -> dict[str, float]:
    """The means over all words, from each batch's `sums`."""
    *totals, count = np.sum([[float(b[n]) for n in (*COLUMNS, "count")] for b in batches], axis=0)
    return {name: float(total / count) for name, total in zip(COLUMNS, totals, strict=True)}


def positions_per_batch(num_ids: int) -> int:
    return max(1, _LOGITS_PER_BATCH // num_ids)


def score(model: keras.Model, text: Text) -> dict[str, float]:
    """A model's `loss`, `top1_recall` and `top3_recall` on a text, computed centrally."""
    return _Scorer(model, text.x, text.y)()


class _Scorer:
    def __init__(self, model: keras.Model, x: np.ndarray, y: np.ndarray) -> None:
        rows = min(len(y), max(1, positions_per_batch(model(x[:1]).shape[-1]) // y.shape[1]))
        # With one shape, one program is compiled.
        padded = np.pad([x, y], [(0, 0), (0, -len(y) % rows), (0, 0)], constant_values=PADDING)
        self._batches = list(
            zip(*map(tf.unstack, padded.reshape(2, -1, rows, y.shape[1])), strict=True)
        )
        self._sums = tf.function(
            lambda x, y: sums(y, model(x, training=False)), autograph=False, jit_compile=True
        ).get_concrete_function(*self._batches[0])

    def __call__(self) -> dict[str, float]:
        return pooled(self._sums(*batch) for batch in self._batches)


class RecallEvaluator(Evaluator):
    """An `Experiment`'s evaluator for a model that gives logits at each place of a window.

    It measures `test_loss`, `test_accuracy`, which is top-1 recall, and `test_top3_recall`.
    """

    def _prepare(self, dataset: Dataset, loss: keras.losses.Loss | None) -> None:
        if self._metrics:
            raise ValueError("`RecallEvaluator` takes no `metrics`.")
        x, y = dataset.test.values()
        found, wanted = self.model(x[:1]).shape[1:], [*y.shape[1:], dataset.num_outputs]
        if list(found) != wanted:
            raise ValueError(
                f"The model must give a logit for each id at each place of a window, {wanted}, "
                f"found shape {list(found)}."
            )
        self.loss, self.output_activation = loss or NextWordLoss(), "softmax"
        self._scorer = _Scorer(self.model, x, y)

    def _scores(self) -> dict[str, np.float32]:
        return {COLUMNS[name]: np.float32(value) for name, value in self._scorer().items()}


def _total_loss(targets: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(targets, logits)
    return tf.reduce_sum(tf.where(_is_word(targets), losses, 0.0))


def _count(conditions: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(conditions, tf.float32))


def _is_word(targets: tf.Tensor) -> tf.Tensor:
    # In TFF's graphs `!=` compares tensors by identity, and gives a plain True.
    return tf.not_equal(targets, PADDING)
