"""A TensorFlow Privacy query whose noise is α-stable."""

import collections
import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
import tensorflow_privacy as tfp

from tff_air import radio
from tff_air.aggregators import streams, values
from tff_air.aggregators.uplink import add_noise
from tff_air.privacy import bounding
from tff_air.privacy.mechanism import Mechanism, dp_event
from tff_air.radio import printing, signals
from tff_air.runtime import entropy


class StableSumQuery(tfp.SumAggregationDPQuery):
    """Clips each record, and adds independent α-stable noise to each entry of their sum.

    A record that is not finite counts as zero. The query's event is Gaussian at α = 2, and
    otherwise unsupported by `dp-accounting`: give `query.mechanism` to `privacy.account`.

    Args:
      clip_norm: The bound on a record, over all its tensors.
      noise: The law of the noise, in the units of the sum.
      norm: 2 for (ε, δ) privacy, or 1, which also gives pure ε.
      seed: An integer makes the noise known, and the run a simulation.
    """

    def __init__(
        self, clip_norm: float, noise: radio.StableNoise, *, norm: int = 2, seed: int | None = None
    ) -> None:
        bounding.check_clipping(clip_norm, norm)
        if type(noise) is not radio.StableNoise:
            raise TypeError(f"`noise` must be a `radio.StableNoise`, found {noise!r}.")
        self.clip_norm, self.noise, self.norm = float(clip_norm), noise, norm
        self._keys, self._is_seeded = streams.KeySource(seed), seed is not None

    def __repr__(self) -> str:
        return printing.as_call(self, self.clip_norm, self.noise, norm=self.norm)

    @property
    def mechanism(self) -> Mechanism:
        """One round, if the sum of the records does not enlarge any of them."""
        l1_sensitivity = self.clip_norm if self.norm == 1 else math.inf
        return Mechanism(self.noise, self.clip_norm, l1_sensitivity)

    def initial_global_state(self) -> Any:
        # No uplink has this layout, so its key is another, even from the same seed.
        key = self._keys.create([[], [], [0]])()[0]
        return collections.OrderedDict(key=key, clip_norm=tf.constant(self.clip_norm))

    def derive_sample_params(self, global_state: Any) -> tf.Tensor:
        return global_state["clip_norm"]

    def preprocess_record(self, params: tf.Tensor, record: Any) -> Any:
        tensors = values.widened(tf.nest.flatten(record))
        factor, _ = bounding.clip_factor(tensors, params, self.norm)
        return tf.nest.pack_sequence_as(record, values.scaled(tensors, factor))

    def initial_sample_state(self, template: Any = None) -> Any:
        zeros = super().initial_sample_state(template)
        return tf.nest.pack_sequence_as(zeros, values.widened(tf.nest.flatten(zeros)))

    def get_noised_result(self, sample_state: Any, global_state: Any) -> tuple[Any, Any, Any]:
        entropy.mark_private_noise(is_simulation=self._is_seeded)
        key, seed = tf.unstack(radio.split_seed(global_state["key"], 2))
        noised = self._add_noise(tf.nest.flatten(sample_state), seed)
        return (
            tf.nest.pack_sequence_as(sample_state, noised),
            collections.OrderedDict(global_state, key=key),
            dp_event(self.mechanism),
        )

    def _add_noise(self, tensors: Sequence[tf.Tensor], seed: tf.Tensor) -> list[tf.Tensor]:
        grid = signals.Grid([tensor.shape.as_list() for tensor in tensors])
        dtype = values.working_dtype(*(tensor.dtype for tensor in tensors))
        noise = signals.split(self.noise.sample([grid.entries], seed, dtype), grid.shapes)
        return [add_noise(x, own, x.dtype) for x, own in zip(tensors, noise, strict=True)]
