"""Whole analog schemes against their closed forms.

Subcarriers fade independently, so one round on many of them is many trials.
"""

import dataclasses
import math

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff
from scipy import special, stats

from tff_air import aggregators, radio, runtime
from tff_air.radio import Channel, LinkBudget, Transceiver

slow = pytest.mark.slow
NOISELESS = LinkBudget(math.inf)
TRIALS = 4096


def mean(channel, transceiver=None, **options):
    options = {"seed": 0, "max_devices": 8, "transceiver": transceiver} | options
    return aggregators.OverTheAirMeanFactory(channel, **options)


def unit_rows(clients, entries, seed=0):
    rows = np.random.default_rng(seed).normal(size=[clients, entries])
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def fits(samples, law):
    return stats.kstest(np.ravel(samples), law.cdf).pvalue > 1e-4


def test_clipping_power_and_costs_by_hand(any_runtime, aggregate):
    budget = LinkBudget(math.inf, power_watts=2, bandwidth_hz=10)
    factory = mean(Channel(budget=budget), Transceiver.inversion(update_bound=5))
    values = [[3, 0, 0], [0, 6, 8], [math.nan] * 3]
    result, usage = aggregate(factory, values, weights=[1, 4, 0])
    np.testing.assert_allclose(result, [[0.6, 2.4, 3.2]], rtol=1e-5)
    # The heavier client is at full power, and the other at (1/4 · 3/5)² of it, for 0.2 s.
    assert {name: column[0] for name, column in usage.items()} == pytest.approx(
        {
            "channel_uses": 2,
            "air_time_seconds": 0.2,
            "energy_joules": 0.4 * (1 + 0.15**2),
            "active_devices": 2,
            "clipped_devices": 1,
        },
        rel=1e-5,
    )

    process = aggregate.process
    for bad in math.nan, math.inf:
        output = process.next(process.initialize(), [[bad, 1.0, 1.0], [1.0] * 3], [1.0, 1.0])
        assert not np.isfinite(output.result[0])
    np.testing.assert_array_equal(process.next(process.initialize(), [], []).result, [0, 0, 0])
    with pytest.raises(Exception, match="more than 16 clients"):
        process.next(process.initialize(), [[1.0] * 3] * 17, [1.0] * 17)


def test_the_papers_plain_channel_reports_nominal_costs(air_runtime, aggregate):
    _, usage = aggregate(mean(Channel(radio.Rayleigh())), np.ones([3, 5]), weights=[1, 0, 2])
    assert {name: column[0] for name, column in usage.items()} == pytest.approx(
        {"channel_uses": 3, "air_time_seconds": 3e-6, "energy_joules": 6e-7, "active_devices": 2}
    )


def test_snr_sets_the_noise_and_new_settings_compile_nothing(air_runtime, aggregate):
    def noise(snr_db, bound, weights, seed):
        factory = mean(Channel(budget=LinkBudget(snr_db)), Transceiver.inversion(bound), seed=seed)
        return aggregate(factory, np.zeros([len(weights), 2 * TRIALS]), weights)[0]

    # An entry at the bound has the power B²/d. Light clients leave power unused.
    assert fits(noise(10, 1, [1] * 4, 0), stats.norm(0, math.sqrt(0.1 / (2 * TRIALS)) / 4))
    assert runtime.explain(aggregate.process.next).compiled
    compiled = runtime.compilations()
    assert fits(noise(0, 3, [600, 300, 300], 1), stats.norm(0, 3 / math.sqrt(2 * TRIALS) / 2))
    assert runtime.compilations() == compiled


@slow
def test_a_budget_in_watts_scales_the_interference(air_runtime, aggregate):
    # 1e-11 W arrive from 100 m, so a scale of √1e-11 is one device's amplitude.
    cell = radio.Cell(min_distance_m=100, redraw=True)
    channel = Channel(
        None, radio.StableNoise(1, 1e-11**0.5), budget=LinkBudget(cell=cell, noise_dbm=-250)
    )
    result, _ = aggregate(mean(channel, Transceiver.inversion(1)), np.zeros([2, 2 * TRIALS]))
    assert fits(result, stats.cauchy(0, 1 / math.sqrt(TRIALS) / 2))


@pytest.mark.parametrize("budget", [pytest.param(None, marks=slow), NOISELESS], ids=repr)
def test_without_knowledge_a_device_arrives_with_its_own_gain(air_runtime, aggregate, budget):
    channel = Channel(radio.Rayleigh(), budget=budget, subcarriers=TRIALS)
    result, _ = aggregate(mean(channel), np.full([1, 3 * TRIALS], 1e-3))
    first, *others = result.reshape(3, TRIALS) * 1e3
    np.testing.assert_allclose(others, [first, first], rtol=1e-5)
    assert fits(first, stats.rayleigh(scale=math.sqrt(2 / math.pi)))


@slow
def test_without_a_budget_interference_stays_in_the_aggregates_units(air_runtime, aggregate):
    channel = Channel(interference=radio.StableNoise(1, 0.5))
    factory = mean(channel, scheduler=radio.RandomScheduler(2))
    result, usage = aggregate(factory, np.full([5, TRIALS + 1], 70), weights=[600] * 5)
    assert fits(result, stats.cauchy(70, 0.5))
    assert usage["active_devices"] == [2]


def test_truncated_inversion_is_unbiased_and_keeps_its_mean_power(air_runtime, aggregate):
    channel = Channel(radio.Rayleigh(), budget=NOISELESS, subcarriers=TRIALS)
    entry = 1 / math.sqrt(2 * TRIALS)
    factory = mean(channel, Transceiver.truncated_inversion(0.7))
    result, usage = aggregate(factory, np.full([2, 2 * TRIALS], entry), rounds=10)
    np.testing.assert_allclose(result[result != 0], entry, rtol=1e-4)
    silent = np.sum(result[:, :TRIALS] == 0)
    assert stats.binomtest(silent, 10 * TRIALS, (1 - math.exp(-0.7)) ** 2).pvalue > 1e-4
    power = usage["energy_joules"].sum() / usage["air_time_seconds"].sum() / 2
    assert power == pytest.approx(0.1, rel=0.015)


@slow
def test_a_sum_lacks_the_silent_devices(air_runtime, aggregate):
    channel = Channel(radio.Rayleigh(), budget=NOISELESS, subcarriers=TRIALS)
    factory = aggregators.OverTheAirSumFactory(
        channel, 0, transceiver=Transceiver.truncated_inversion(0.7), max_devices=8
    )
    result, _ = aggregate(factory, np.full([8, 2 * TRIALS], 1e-3))
    assert result.mean() / 8e-3 == pytest.approx(math.exp(-0.7), abs=0.012)


@dataclasses.dataclass(frozen=True)
class Greedy(radio.PowerControl):
    def control(self, knowledge):
        return 100 / knowledge.magnitudes, 100.0


@pytest.mark.parametrize(
    ("transceiver", "limit_watts"),
    [
        (Transceiver(Greedy()), 0.3),
        *(
            pytest.param(transceiver, limit, marks=slow, id=type(transceiver.control).__name__)
            for transceiver, limit in [
                (Transceiver.truncated_inversion(0.2), 0.3),
                (Transceiver.least_mse(), 0.1),
                (Transceiver.no_knowledge(), 0.1),
                (Transceiver.blind(), 0.1),
            ]
        ),
    ],
)
def test_no_round_exceeds_the_peak_power(air_runtime, aggregate, transceiver, limit_watts):
    budget = LinkBudget(10, power_watts=0.1, peak_power_watts=0.3)
    channel = Channel(radio.Rayleigh(), budget=budget, subcarriers=4, estimation_error=0.1)
    # Far above the bound, and all on one subcarrier.
    _, usage = aggregate(mean(channel, transceiver), [[50, 0, 0, 0] * 2], rounds=200)
    powers = usage["energy_joules"] / usage["air_time_seconds"]
    assert 0.9 * limit_watts < powers.max() <= limit_watts * (1 + 1e-5)


def test_cotafs_noise_shrinks_with_the_largest_update(air_runtime, aggregate):
    factory = mean(Channel(budget=LinkBudget(20)), Transceiver.cotaf())
    for size in 50, 1e-4:
        values = unit_rows(2, TRIALS) * [[size], [size / 3]]
        result, usage = aggregate(factory, values)
        assert fits(result - values.mean(0), stats.norm(0, size * 0.1 / math.sqrt(TRIALS) / 2))
        assert usage["clipped_devices"] == [0]
        assert usage["energy_joules"] == pytest.approx(0.1 * 2048e-6 * (1 + 1 / 9), rel=1e-4)


@pytest.mark.parametrize(
    ("snr_db", "interference", "wrong"),
    [
        (math.inf, 0, 0.16308),
        # A vote is ±1/√2 on each real component.
        (0, 0, 0.19151),
        (math.inf, math.sqrt(1 / 2), 0.25157),
    ],
)
def test_majority_vote_errs_as_often_as_the_reference(
    air_runtime, aggregate, snr_db, interference, wrong
):
    rng, entries = np.random.default_rng(0), 200_000
    votes = np.where(rng.random([5, entries]) < 0.3, -1, 1) * rng.exponential(size=[5, entries])
    channel = Channel(None, radio.StableNoise(1, interference), budget=LinkBudget(snr_db))
    result, usage = aggregate(mean(channel, Transceiver.majority_vote(step=0.5)), votes)
    assert np.unique(result).tolist() == [-0.5, 0.5]
    assert stats.binomtest(np.sum(result < 0), entries, wrong).pvalue > 1e-4
    assert (usage["clipped_devices"], usage["energy_joules"]) == ([0], pytest.approx(0.05))


def test_a_vote_is_no_sum():
    with pytest.raises(ValueError, match="gives no sum"):
        aggregators.OverTheAirSumFactory(
            Channel(budget=NOISELESS), transceiver=Transceiver.majority_vote()
        )


def test_a_sum_has_no_default_bound():
    with pytest.raises(ValueError, match="weight times value"):
        aggregators.OverTheAirSumFactory(Channel(budget=NOISELESS))


@slow
def test_an_encoding_decodes_the_tensors_that_it_encoded(air_runtime, aggregate):
    class Reversed(radio.Cotaf):
        def encode(self, tensor):
            return tensor[::-1]

        def decode(self, tensor, entries):
            return tensor[::-1]

    factory = mean(Channel(budget=NOISELESS), Transceiver(encoding=Reversed()))
    np.testing.assert_allclose(aggregate(factory, [range(1, 6)])[0], [range(1, 6)], rtol=1e-5)


def test_blind_combining_has_the_reference_mean_and_variance(air_runtime, aggregate):
    symbols, antennas = np.array([1, 0.6 + 0.8j, -0.5j]), 4
    values = np.repeat(np.stack([symbols.real, symbols.imag], 1), TRIALS, 1) / math.sqrt(TRIALS)
    channel = Channel(radio.Rayleigh(), budget=LinkBudget(0), subcarriers=TRIALS, antennas=antennas)
    result, _ = aggregate(mean(channel, Transceiver.blind()), values, rounds=10)
    heard = (result[:, :TRIALS] + 1j * result[:, TRIALS:]) * math.sqrt(TRIALS)
    variance = (np.sum(np.abs(symbols) ** 2) + 1) / (antennas * 3)
    assert abs(heard.mean() - symbols.mean()) < 4 * math.sqrt(variance / heard.size)
    assert heard.var() == pytest.approx(variance, rel=0.03)


@slow
def test_combining_adds_up_the_antennas_interference(air_runtime, aggregate):
    # With no fading the beam has 4 entries of size 1/2, and a gain of 2.
    noise = radio.IsotropicStableNoise(2, 0.5)
    channel = Channel(None, noise, budget=NOISELESS, antennas=4)
    result, _ = aggregate(
        mean(channel, Transceiver.beamforming(update_bound=1)), np.zeros([1, TRIALS])
    )
    assert fits(result, stats.norm(0, 1 / math.sqrt(TRIALS) / 2))


@slow
def test_a_phase_error_turns_each_pair_of_reals(air_runtime, aggregate):
    channel = Channel(radio.Rayleigh(), budget=NOISELESS, phase_error_radians=0.4)
    result, _ = aggregate(mean(channel, Transceiver.inversion()), [[0.6, 0.8]], rounds=500)
    turns = (result[:, 0] + 1j * result[:, 1]) / (0.6 + 0.8j)
    np.testing.assert_allclose(np.abs(turns), 1, rtol=1e-4)
    assert fits(np.angle(turns), stats.norm(0, 0.4))


@slow
def test_inverting_an_estimate_is_unbiased_with_a_known_variance(air_runtime, aggregate):
    channel = Channel(radio.Rayleigh(), budget=NOISELESS, subcarriers=TRIALS, estimation_error=0.2)
    values = np.repeat([[1e-3, 0]], TRIALS, 1)
    result, _ = aggregate(mean(channel, Transceiver.truncated_inversion(0.4)), values, rounds=10)
    heard = (result[:, :TRIALS] + 1j * result[:, TRIALS:])[result[:, :TRIALS] != 0] * 1e3
    assert heard.mean() == pytest.approx(1, abs=0.012)
    # ε E[1/|ĥ|² given |ĥ|² ≥ g], where |ĥ|² is exponential with mean 1 − ε.
    assert heard.var() == pytest.approx(0.2 / 0.8 * special.exp1(0.5) * math.exp(0.5), rel=0.04)


@slow
@pytest.mark.parametrize("weight_aware", [False, True])
def test_knowing_the_weights_frees_a_light_weak_device(air_runtime, aggregate, weight_aware):
    class Fixed(radio.Fading):
        power = 1.0

        def sample(self, shape, seed):
            return tf.reshape([1.0] + [0.1] * 15, shape)

    transceiver = Transceiver(radio.ChannelInversion(), radio.Bounded(1), weight_aware=weight_aware)
    factory = mean(Channel(Fixed(), budget=LinkBudget(20)), transceiver)
    values = unit_rows(2, TRIALS) / 2
    result, _ = aggregate(factory, values, weights=[10, 2])
    # (σ²/P) max φ²/|h|², with φ = (1, 0.2), or else (1, 1).
    deviation = 0.1 * (2 if weight_aware else 10) / math.sqrt(TRIALS) * 10 / 12
    assert fits(result - np.average(values, 0, [10, 2]), stats.norm(0, deviation))


@slow
@pytest.mark.parametrize("elements", [0, 16])
def test_a_beam_and_a_surface_give_one_device_their_full_gain(air_runtime, aggregate, elements):
    surface = radio.Surface(elements, element_gain_db=-6) if elements else None
    channel = Channel(budget=LinkBudget(0), antennas=1 if elements else 4, surface=surface)
    values = unit_rows(1, 2 * TRIALS) / 2
    result, _ = aggregate(
        mean(channel, Transceiver.beamforming(update_bound=1)), values, rounds=100
    )
    assert runtime.explain(aggregate.process.next).compiled
    amplitudes = 1 / np.sqrt(np.sum((result - values) ** 2, 1))
    # ‖h‖, or |h| + Σ|Gₗ| where the paths from the surface are Rayleigh.
    expected = 1 + 16 * 10**-0.3 * math.sqrt(math.pi) / 2 if elements else 2
    assert amplitudes.mean() == pytest.approx(expected, rel=0.04)


def test_ofdms_time_samples_equal_the_vector_model(air_runtime, aggregate):
    channel = Channel(
        radio.Multipath(4), budget=LinkBudget(10), subcarriers=16, estimation_error=0.1
    )

    def run(waveform):
        transceiver = Transceiver(radio.TruncatedInversion(), waveform=waveform)
        return aggregate(mean(channel, transceiver), unit_rows(3, 250), [1, 2, 3], rounds=2)

    (symbols, symbol_usage), (samples, sample_usage) = run(None), run(radio.Ofdm(3))
    assert runtime.explain(aggregate.process.next).compiled
    np.testing.assert_allclose(samples, symbols, atol=1e-6)
    assert (symbol_usage["channel_uses"][0], sample_usage["channel_uses"][0]) == (8 * 16, 8 * 19)


@slow
def test_ofdm_needs_its_prefix_and_keeps_white_noise_white(air_runtime, aggregate):
    def error(fading, interference, prefix):
        transceiver = Transceiver(
            radio.ChannelInversion(), radio.Bounded(1), waveform=radio.Ofdm(prefix)
        )
        values = unit_rows(1, TRIALS) / 2
        channel = Channel(fading, interference, budget=NOISELESS, subcarriers=16)
        return aggregate(mean(channel, transceiver), values)[0] - values

    assert np.linalg.norm(error(radio.Multipath(4), None, 2)) > 0.01
    assert fits(error(None, radio.StableNoise(2, 0.5), 15), stats.norm(0, 1 / math.sqrt(TRIALS)))


@slow
@pytest.mark.parametrize(
    ("transceiver", "channel"),
    [
        (Transceiver.least_mse(), {"subcarriers": 4, "phase_error_radians": 0.1}),
        (Transceiver.beamforming(0.5), {"antennas": 2, "surface": radio.Surface(4, 2)}),
        (Transceiver(encoding=radio.Cotaf(), waveform=radio.Ofdm(7)), {"subcarriers": 8}),
    ],
    ids=["least_mse", "beamforming", "ofdm"],
)
def test_both_runtimes_agree(tff_runtime, aggregate, transceiver, channel):
    budget = LinkBudget(20, cell=radio.Cell(shadowing_db=3, redraw=True))
    channel = Channel(
        radio.Rician(2), radio.AutoregressiveNoise(1.5, 0.01), budget=budget, **channel
    )
    factory = mean(channel, transceiver, scheduler=radio.BestChannelScheduler(3))
    # Equal clients, since TFF's runtime may list them in any order.
    theirs = aggregate(factory, unit_rows(1, 300).repeat(4, 0) / 2, rounds=2, dtype=np.float64)
    with runtime.execution_context():
        ours = aggregate(factory, unit_rows(1, 300).repeat(4, 0) / 2, rounds=2, dtype=np.float64)
        assert runtime.explain(aggregate.process.next).compiled
    assert np.linalg.norm(ours[0] - theirs[0]) < 1e-3 * np.linalg.norm(theirs[0])
    assert ours[1]["energy_joules"] == pytest.approx(theirs[1]["energy_joules"], rel=0.05)


@slow
@pytest.mark.parametrize("subcarriers", [1, 3])
def test_any_structure_of_floats_passes_a_transceiver(air_runtime, subcarriers):
    value = {
        "half": np.float16([0.25]),
        "none": np.zeros([0, 2], "f4"),
        "pair": [0.5, np.float64(0.125)],
    }
    types = {"half": (np.float16, [1]), "none": (np.float32, [0, 2])}
    value_type = tff.to_type(
        {k: tff.TensorType(*v) for k, v in types.items()} | {"pair": [np.float32, np.float64]}
    )
    channel = Channel(radio.Rayleigh(), budget=NOISELESS, subcarriers=subcarriers)
    process = aggregators.UnweightedOverTheAirMeanFactory(
        channel, 0, transceiver=Transceiver.inversion(), max_devices=2
    ).create(value_type)
    assert process.next.type_signature.result.result.member == value_type
    result = process.next(process.initialize(), [value, value]).result
    for found, sent in zip(tf.nest.flatten(result), tf.nest.flatten(value), strict=True):
        np.testing.assert_allclose(found, sent, rtol=1e-5)
