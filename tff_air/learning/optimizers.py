"""Server optimizers for TFF's builders.

Each is a `tff.learning.optimizers.Optimizer`, and a frozen dataclass, so that a results folder
knows its settings. Those settings are also its hyperparameters, and live in its state.
"""

import abc
import collections
import dataclasses
from typing import Any

import tensorflow as tf
import tensorflow_federated as tff

from tff_air.radio import checks

# Beyond every float32. Its square can be added up 10¹⁰⁰ times in a float64.
_LARGEST_GRADIENT = 1e100


@dataclasses.dataclass(frozen=True)
class ServerOptimizer(tff.learning.optimizers.Optimizer):
    """An optimizer that `FedSgd` and `FedAvg` take. Subclass it to bring your own."""

    learning_rate: float

    def __post_init__(self) -> None:
        checks.check_number("learning_rate", self.learning_rate, 0, include_low=False)

    def initial_hparams(self) -> Any:
        names = (field.name for field in dataclasses.fields(self))
        return collections.OrderedDict((name, float(getattr(self, name))) for name in names)

    def get_hparams(self, state: Any) -> Any:
        return collections.OrderedDict((name, state[name]) for name in self.initial_hparams())

    def set_hparams(self, state: Any, hparams: Any) -> Any:
        return tff.structure.update_struct(state, **hparams)


@dataclasses.dataclass(frozen=True)
class Momentum(ServerOptimizer):
    """FedAvgM, by TFF's own `build_sgdm`: m ← βm + g, and w ← w − ηm."""

    learning_rate: float = 0.1
    momentum: float = 0.9

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.check_number("momentum", self.momentum, 0, 1, include_low=False)
        _check_decay("momentum", self.momentum)

    def initialize(self, specs: Any) -> Any:
        return self._sgdm().initialize(specs)

    def next(self, state: Any, weights: Any, gradients: Any) -> tuple[Any, Any]:
        return self._sgdm().next(state, weights, gradients)

    def _sgdm(self) -> tff.learning.optimizers.Optimizer:
        return tff.learning.optimizers.build_sgdm(**self.initial_hparams())


@dataclasses.dataclass(frozen=True)
class _Adaptive(ServerOptimizer):
    """m ← β₁m + (1 − β₁)g, and w ← w − ηm / (a root of v + ε), with no bias correction.

    m and v are float64, where no impulse overflows.
    """

    learning_rate: float = 0.01
    _: dataclasses.KW_ONLY
    beta_1: float = 0.9
    epsilon: float = 1e-3

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.check_number("epsilon", self.epsilon, 0, tf.float32.max)
        for name, value in vars(self).items():
            if name.startswith("beta_"):
                _check_decay(name, value)

    def _first_v(self) -> float:
        return self.epsilon**2

    @abc.abstractmethod
    def _next_v(self, v: tf.Tensor, g: tf.Tensor, m: tf.Tensor, hparams: Any) -> tf.Tensor: ...

    def _root(self, v: tf.Tensor, hparams: Any) -> tf.Tensor:
        return tf.sqrt(v)

    def initialize(self, specs: Any) -> Any:
        def filled(value: float) -> Any:
            first = tf.constant(value, tf.float64)
            return tf.nest.map_structure(lambda spec: tf.fill(spec.shape, first), specs)

        return collections.OrderedDict(
            self.initial_hparams(), m=filled(0), v=filled(self._first_v())
        )

    @tf.autograph.experimental.do_not_convert
    def next(self, state: Any, weights: Any, gradients: Any) -> tuple[Any, Any]:
        gradients = tff.learning.optimizers.handle_indexed_slices_gradients(gradients)
        tff.learning.optimizers.check_weights_gradients_match(weights, gradients)
        hparams = {name: tf.cast(x, tf.float64) for name, x in self.get_hparams(state).items()}

        def update(m: tf.Tensor, v: tf.Tensor, w: tf.Tensor, g: tf.Tensor | None) -> Any:
            if g is None:
                return m, v, w
            g = tf.clip_by_value(tf.cast(g, tf.float64), -_LARGEST_GRADIENT, _LARGEST_GRADIENT)
            m = _average(m, g, hparams["beta_1"])
            v = self._next_v(v, g, m, hparams)
            step = tf.math.divide_no_nan(m, self._root(v, hparams) + hparams["epsilon"])
            return m, v, w - tf.cast(hparams["learning_rate"] * step, w.dtype)

        given = state["m"], state["v"], weights
        rows = [
            update(*row) for row in zip(*map(tf.nest.flatten, (*given, gradients)), strict=True)
        ]
        m, v, weights = (
            tf.nest.pack_sequence_as(like, [row[column] for row in rows])
            for column, like in enumerate(given)
        )
        return collections.OrderedDict(state, m=m, v=v), weights


@dataclasses.dataclass(frozen=True, kw_only=True)
class FedAdam(_Adaptive):
    """Reddi et al.'s: v ← β₂v + (1 − β₂)g² from ε², and w ← w − ηm / (√v + ε). Their τ is ε."""

    beta_2: float = 0.99

    def _next_v(self, v: tf.Tensor, g: tf.Tensor, m: tf.Tensor, hparams: Any) -> tf.Tensor:
        return _average(v, tf.square(g), hparams["beta_2"])


@dataclasses.dataclass(frozen=True, kw_only=True)
class FedYogi(_Adaptive):
    """As `FedAdam`, with v ← v − (1 − β₂) g² sign(v − g²). It forgets an impulse very slowly."""

    beta_2: float = 0.99

    def _next_v(self, v: tf.Tensor, g: tf.Tensor, m: tf.Tensor, hparams: Any) -> tf.Tensor:
        return v - (1 - hparams["beta_2"]) * tf.square(g) * tf.sign(v - tf.square(g))


@dataclasses.dataclass(frozen=True, kw_only=True)
class _ForStableNoise(_Adaptive):
    """v follows |m|^α from 0, and its root is v^(1/α), for interference of tail index α."""

    alpha: float = 1.5

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.check_number("alpha", self.alpha, 0, 2, include_low=False)

    def _first_v(self) -> float:
        return 0.0

    def _root(self, v: tf.Tensor, hparams: Any) -> tf.Tensor:
        return v ** (1 / hparams["alpha"])


@dataclasses.dataclass(frozen=True)
class AdaGradOta(_ForStableNoise):
    """v ← v + |m|^α, and w ← w − ηm / (v^(1/α) + ε). No step is larger than η."""

    learning_rate: float = 0.03

    def _next_v(self, v: tf.Tensor, g: tf.Tensor, m: tf.Tensor, hparams: Any) -> tf.Tensor:
        return v + tf.abs(m) ** hparams["alpha"]


@dataclasses.dataclass(frozen=True)
class AdamOta(_ForStableNoise):
    """As `AdaGradOta`, with v ← β₂v + (1 − β₂)|m|^α. No step is larger than η(1 − β₂)^(−1/α)."""

    learning_rate: float = 0.003
    beta_2: float = dataclasses.field(default=0.99, kw_only=True)

    def _next_v(self, v: tf.Tensor, g: tf.Tensor, m: tf.Tensor, hparams: Any) -> tf.Tensor:
        return _average(v, tf.abs(m) ** hparams["alpha"], hparams["beta_2"])


def _average(old: tf.Tensor, new: tf.Tensor, decay: tf.Tensor) -> tf.Tensor:
    return decay * old + (1 - decay) * new


def _check_decay(name: str, value: float) -> None:
    checks.check_scalar(name, value)
    if not 0 <= value < 1:
        raise ValueError(f"`{name}` must lie in [0, 1), found {value}.")
