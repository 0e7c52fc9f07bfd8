"""FedAvg over the air. The first round finds the columns' scales, and the others train."""

from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

from tff_air import aggregators, learning, radio
from tff_air.service import coarsening, engine, neural_learner, wire
from tff_air.service.catalogue import NeuralOptions
from tff_air.service.settings import ProcessSettings
from tff_air.stack import federated

# With standardised inputs, a network of such weights cannot overflow a float32.
_LARGEST_WEIGHT = 1e6
# Below this share of its mean, a column's spread is rounding.
_LEAST_SPREAD = 1e-7
_FADINGS = {"none": None, "rayleigh": radio.Rayleigh(), "rician": radio.Rician()}
_OPTIMIZERS = {
    "sgd": lambda learning_rate=1.0: tff.learning.optimizers.build_sgdm(learning_rate),
    "momentum": learning.Momentum,
    "adam": learning.FedAdam,
    "yogi": learning.FedYogi,
}


def uplink(options: NeuralOptions) -> tff.aggregators.UnweightedAggregationFactory:
    """Clips each update, and takes the mean over the air. No device can claim more weight.

    TFF squares the norm in float32, and an update so large that this overflows counts as zero.
    """
    scale = options.interference_scale
    noise = radio.StableNoise(options.alpha, scale) if scale else None
    channel = radio.Channel(_FADINGS[options.fading], noise)
    factory = aggregators.UnweightedOverTheAirMeanFactory(channel, options.seed)
    if options.receiver == "auto":
        factory = aggregators.receiver_factory(radio.AutoReceiver(), factory)
    return tff.aggregators.clipping_factory(float(options.clip_norm), factory)


class Engine(engine.Engine):
    def __init__(self, settings: ProcessSettings, quorum: int) -> None:
        super().__init__(settings, quorum)
        self._options = options = settings.service_options
        self._network = neural_learner.network(len(settings.features), options.classes)
        rate = options.server_learning_rate
        self._optimizer = _OPTIMIZERS[options.server_optimizer](*[float(rate)] if rate else [])
        shape = [self._network.size]
        factory = aggregators.minimum_cohort_factory(quorum, uplink(options))
        with self.running():
            self._uplink = factory.create(federated.TensorType(np.float64, shape))
            self._first = (
                self._uplink.initialize(),
                self._optimizer.initialize(tf.TensorSpec(shape, tf.float64)),
            )

    def start(self) -> Any:
        weights = self._network.initial_weights(np.random.default_rng(self._options.seed))
        parts = self._packed(self._first)
        return {"round": 0, "scales": None, "weights": wire.pack(weights), "parts": parts}

    def work(self, state: Any) -> engine.Work | None:
        to_train = self._options.total_rounds - state["round"]
        if state["scales"] is None:
            return engine.Work(
                "scale", 2 * len(self.settings.columns), "<f8", "scaling", to_train + 2
            )
        training = engine.Work("train", self._network.size, "<f4", "training", to_train + 1)
        return training if to_train else None

    def advance(self, state: Any, learned: np.ndarray) -> Any:
        if state["scales"] is None:
            return state | {"scales": _scales(*np.split(self.add_up(learned) / len(learned), 2))}
        leaves = [wire.unpack(part)[()] for part in state["parts"]]
        uplink_state, optimizer_state = tf.nest.pack_sequence_as(self._first, leaves)
        with self.running():
            output = self._uplink.next(uplink_state, np.ascontiguousarray(learned))
        optimizer_state, weights = self._optimizer.next(
            _typed_like(self._first[1], optimizer_state),
            tf.constant(wire.unpack(state["weights"]), tf.float64),
            -tf.constant(engine.released(output)),
        )
        weights = np.clip(weights, -_LARGEST_WEIGHT, _LARGEST_WEIGHT).astype(np.float32)
        parts = self._packed((output.state, optimizer_state))
        return state | {"round": state["round"] + 1, "weights": wire.pack(weights), "parts": parts}

    def model(self, state: Any) -> Any:
        return state["scales"] and {
            "format_version": neural_learner.FORMAT_VERSION,
            "features": list(self.settings.features),
            "target": self.settings.target,
            "classes": self._options.classes,
            **state["scales"],
            "weights": state["weights"],
        }

    @staticmethod
    def _packed(parts: Any) -> list[Any]:
        return [wire.pack(leaf) for leaf in tf.nest.flatten(parts)]


def _typed_like(first: Any, loaded: Any) -> Any:
    """An optimizer keeps its settings as Python's floats, and TFF's asks for them so."""
    return tf.nest.map_structure(
        lambda like, leaf: float(leaf) if isinstance(like, float) else tf.constant(leaf),
        first,
        loaded,
    )


def _scales(mean: np.ndarray, mean_square: np.ndarray) -> dict[str, list[float]]:
    """Standardization needs only rough values, and exact ones would give away the columns' sums."""
    spread = np.sqrt(np.maximum(mean_square - mean**2, 0))
    spread = np.where(spread > _LEAST_SPREAD * np.abs(mean), spread, 1.0)
    spreads = coarsening.round_to_tolerance(spread, spread / 2)
    centres = coarsening.round_to_tolerance(mean, np.divide(spreads, 2))
    return {"centres": centres, "spreads": spreads}
