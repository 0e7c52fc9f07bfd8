"""What every law of interference promises, and sums of laws."""

import math

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff

import tff_air as air
from tff_air.radio.correlated_noise import AutoregressiveNoise, LongMemoryNoise
from tff_air.radio.gaussian_mixtures import ImpulsiveNoise, IsotropicStableNoise
from tff_air.radio.interference import CombinedNoise, StableNoise, stable_scale_from_dbm
from tff_air.radio.poisson_field import PoissonField
from tff_air.radio.replayed_noise import ReplayedNoise

SIZE = 101
RECORDING = np.random.default_rng(0).normal(size=(60, 2)) @ [1, 1j]
# Each law, and the same with other numbers, among them the edges of their ranges.
LAWS = {
    "isotropic": (IsotropicStableNoise(1.5, 0.1), IsotropicStableNoise(2, 1)),
    "poisson": (
        PoissonField(1e-4, per_channel_use=True),
        PoissonField(0, 4, 0, 0, per_channel_use=True),
    ),
    "impulsive": (ImpulsiveNoise(0.1, 3, 0.5), ImpulsiveNoise(1, 1, 0)),
    "long_memory": (LongMemoryNoise(1.5, 0.1, 0.9), LongMemoryNoise(2, 1, 0.5)),
    "replayed": (ReplayedNoise(RECORDING), ReplayedNoise(RECORDING, 2)),
    "sum": (
        StableNoise(2, 0.1) + AutoregressiveNoise(1.2, 0.1, 0.9),
        StableNoise(1, 1) + AutoregressiveNoise(2, 1, 0),
    ),
}
quick = ("long_memory", "replayed", "poisson")
each_law = pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in quick else pytest.mark.slow) for name in LAWS]
)


def computations(law, dtype):
    initialize = tff.tensorflow.computation(lambda: law.initialize(SIZE, (9, 9), dtype))
    draw = tff.tensorflow.computation(
        lambda state, seed: law.draw(state, SIZE, seed, dtype),
        initialize.type_signature.result,
        tff.TensorType(np.int64, [2]),
    )
    return initialize, draw


def three_rounds(initialize, draw):
    state, rounds = initialize(), []
    for index in range(3):
        samples, state = draw(state, np.array([0, index]))
        rounds.append(samples)
    return np.array(rounds)


@each_law
@pytest.mark.parametrize("dtype", [tf.float32, pytest.param(tf.float64, marks=pytest.mark.slow)])
def test_is_compiled_once_and_agrees_with_tffs_runtime(name, dtype, air_runtime, tff_context):
    first, second = (computations(law, dtype) for law in LAWS[name])
    ours = three_rounds(*first)
    assert (ours.shape, ours.dtype) == ((3, SIZE), dtype.as_numpy_dtype)
    assert air.runtime.explain(first[1]).compiled
    compilations = air.runtime.compilations()
    assert np.isfinite(three_rounds(*second)).all()
    assert air.runtime.compilations() == compilations
    with tff.framework.get_context_stack().install(tff_context):
        theirs = three_rounds(*first)
    np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5 * np.median(np.abs(ours)))


def test_only_laws_with_a_state_have_memory():
    remembering = {name for name, (law, _) in LAWS.items() if law.has_memory}
    assert remembering == {"long_memory", "replayed", "sum"}
    assert (StableNoise(2) + StableNoise(1)).initialize(SIZE, (0, 0)) == ()


def test_a_law_without_memory_draws_its_sample():
    samples, state = StableNoise(1.5).draw((), SIZE, (1, 2))
    np.testing.assert_array_equal(samples, StableNoise(1.5).sample([SIZE], (1, 2)))
    assert state == ()


def test_a_law_with_memory_samples_a_first_round_of_any_shape():
    samples = ReplayedNoise(np.arange(100)).sample([2, 3], (0, 0)).numpy()
    assert samples.shape == (2, 3)
    assert np.all(np.diff(samples.ravel()) % 100 == 1)


@pytest.mark.parametrize("second", [StableNoise(1.2, 0.5), AutoregressiveNoise(1.2, 0.5)])
def test_the_terms_of_a_sum_are_independent(second):
    law, size = StableNoise(2, 0.7) + second + StableNoise(2, 0.7), 200_000
    assert len(law.laws) == 3
    samples, _ = law.draw(law.initialize(size, (0, 0)), size, (0, 1))
    for t in 0.3, 1.0:
        expected = math.exp(-2 * (0.7 * t) ** 2 - (0.5 * t) ** 1.2)
        assert np.mean(np.cos(t * samples.numpy())) == pytest.approx(expected, abs=0.007)


def test_a_sum_saturates():
    law = CombinedNoise([StableNoise(0.3, 1e38)] * 3)
    assert np.isfinite(law.sample([SIZE], (0, 0))).all()


def test_a_gaussian_channel_use_has_the_power_in_dbm():
    samples = StableNoise(2, stable_scale_from_dbm(-90)).sample([200_000], (0, 0)).numpy()
    assert 2 * np.var(samples, dtype=float) / 1e-12 == pytest.approx(1, rel=0.015)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: CombinedNoise([]), "`laws`"),
        (lambda: CombinedNoise(StableNoise(1)), "`laws`"),
        (lambda: StableNoise(1) + 3, "unsupported operand"),
        (lambda: stable_scale_from_dbm(math.nan), "`dbm`"),
        (lambda: IsotropicStableNoise(2.1), "`alpha`"),
        (lambda: IsotropicStableNoise(1, per_channel_use="no"), "`per_channel_use`"),
        (lambda: IsotropicStableNoise(1).sample([2], (0, 0), tf.int32), "`dtype`"),
        (lambda: ImpulsiveNoise(1.1, 1), "`probability`"),
        (lambda: ImpulsiveNoise(0.1, -1), "`impulse_scale`"),
        (lambda: AutoregressiveNoise(1.5, 1, 1.01), "`correlation`"),
        (lambda: LongMemoryNoise(1.5, 1, 0.6), r"\[0.666667, 1\)"),
        (lambda: LongMemoryNoise(1.5, 1, 1), "`hurst`"),
        (lambda: LongMemoryNoise(1), "`alpha` above 1"),
        (lambda: PoissonField(1e-4, 2), "`path_loss_exponent`"),
        (lambda: PoissonField(-1), "`density_per_m2`"),
        (lambda: ReplayedNoise([]), "one vector"),
        (lambda: ReplayedNoise(np.ones((5, 2))), "one vector"),
        (lambda: ReplayedNoise([1, math.inf]), "finite"),
        (lambda: ReplayedNoise("noise.wav"), "read_recording"),
        (lambda: ReplayedNoise(RECORDING, -1), "`scale`"),
    ],
)
def test_bad_settings_are_refused_by_name(make, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        make()
