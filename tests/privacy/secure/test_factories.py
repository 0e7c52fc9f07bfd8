"""The compiled factories, against the real protocol, NumPy and TFF's own runtime."""

import collections
import math

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff
from scipy import stats

import tff_air as air
from tff_air import privacy, radio

BOUNDS = {"lower_bound": -1000, "upper_bound": 1000}
INTEGERS = np.random.default_rng(0).integers(-1000, 1001, (8, 300), dtype=np.int32)
CLEAR = radio.Channel(budget=radio.LinkBudget(30))
SCALAR = tff.TensorType(np.float32)


def noisy(snr_db=12, alpha=1.5, scale=1.5e-2):
    noise = radio.StableNoise(alpha, scale)
    return radio.Channel(radio.Rayleigh(), noise, budget=radio.LinkBudget(snr_db))


def rounds_of(process, count, *inputs):
    """Each round's key and output."""
    state = process.initialize()
    for _ in range(count):
        output = process.next(state, *inputs)
        yield state["key"], output
        state = output.state


def both(channel, values, count, **options):
    """Each round's output of the factory, and what the protocol does with the same key."""
    options |= {"max_devices": len(values), **BOUNDS}
    factory = privacy.MaskedIntegerSumFactory(channel, 0, **options)
    process = factory.create(tff.TensorType(np.int32, values.shape[1:]))
    protocol = privacy.MaskingProtocol(channel, **options)
    for key, output in rounds_of(process, count, list(values)):
        yield output, protocol.run(values, key)


def assert_same(pairs):
    usages = []
    for output, real in pairs:
        np.testing.assert_array_equal(output.result, 0 if real.total is None else real.total)
        assert {name: output.measurements["usage"][name] for name in real.usage} == real.usage
        usages.append(real.usage)
    return {name: np.array([usage[name] for usage in usages]) for name in usages[0]}


def test_the_factory_is_the_protocol_bit_for_bit(air_runtime):
    scheme = radio.ModularScheme(max_transmissions=4, dropout_probability=0.15, allow_unsound=True)
    pairs = list(both(noisy(), INTEGERS, 6, scheme=scheme))
    usage = assert_same(pairs)
    assert 0 < usage["abandoned_rounds"].mean() < 1
    for _, real in pairs:
        if real.summed:
            np.testing.assert_array_equal(real.total, INTEGERS[real.summed].sum(0))
    released = usage["abandoned_rounds"] == 0
    assert usage["lost_devices"][released].any()
    assert usage["repeated_blocks"][released].any()


@pytest.mark.slow
def test_it_is_compiled_once_and_still_raises(air_runtime):
    def run(channel, seed, values=INTEGERS):
        factory = privacy.MaskedIntegerSumFactory(channel, seed, max_devices=8, **BOUNDS)
        process = factory.create(tff.TensorType(np.int32, [300]))
        process.next(process.initialize(), list(values))
        return process

    assert "plain" not in str(air.runtime.explain(run(noisy(12, 1.5, 2e-3), 0).next))
    before = air.runtime.compilations()
    run(noisy(18, 1.7, 1e-3), 5)
    assert air.runtime.compilations() == before
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"outside the bounds.*-1000 to 1000"):
        run(noisy(18, 1.7, 1e-3), 5, 2 * INTEGERS)
    with pytest.raises(tf.errors.InvalidArgumentError, match="larger `max_devices`"):
        run(noisy(18, 1.7, 1e-3), 5, INTEGERS[[0] * 9])


@pytest.mark.slow
def test_on_a_sparse_ring_with_a_scheduler_and_wider_digits(air_runtime):
    usage = assert_same(
        both(
            noisy(22, scale=1e-3),
            np.tile(INTEGERS, (4, 5)),
            8,
            scheme=radio.ModularScheme(digit_bits=3, allow_unsound=True),
            sharing=privacy.Sharing(neighbours=6),
            scheduler=radio.RandomScheduler(25),
        )
    )
    assert 0 < usage["abandoned_rounds"].mean() < 1
    assert (usage["key_bytes"] == 25 * 7 * 64).all()


@pytest.mark.slow
def test_without_a_checksum_both_give_the_same_garbage(air_runtime):
    scheme = radio.ModularScheme(checksum=False, spreading=1, allow_unsound=True)
    pairs = list(both(noisy(10), INTEGERS, 3, scheme=scheme))
    assert_same(pairs)
    for _, real in pairs:
        assert 0.1 < np.mean(real.total != INTEGERS[real.summed].sum(0)) < 0.6


@pytest.mark.slow
def test_under_imperfect_inversion_they_agree_in_law(air_runtime):
    channel = radio.Channel(
        radio.Rayleigh(),
        budget=radio.LinkBudget(30),
        estimation_error=0.02,
        phase_error_radians=0.1,
    )
    scheme = radio.ModularScheme(checksum=False, allow_unsound=True)
    values = np.tile(INTEGERS, (1, 20))
    for output, real in both(channel, values, 4, scheme=scheme):
        wrong = [np.sum(x != values[real.summed].sum(0)) for x in (output.result, real.total)]
        assert min(wrong) > 30
        assert stats.chi2_contingency([wrong, [6000 - count for count in wrong]])[1] > 1e-3


@pytest.mark.slow
def test_imperfect_inversion_gives_repeats_and_never_a_wrong_sum(air_runtime):
    channel = radio.Channel(radio.Rayleigh(), budget=radio.LinkBudget(20), estimation_error=4e-3)
    repeated, scheme = np.zeros(2), radio.ModularScheme(allow_unsound=True)
    for output, real in both(channel, np.tile(INTEGERS, (1, 10)), 8, scheme=scheme):
        usage = output.measurements["usage"]
        repeated += usage["repeated_blocks"], real.usage["repeated_blocks"]
        if real.summed and usage["summed_devices"]:
            np.testing.assert_array_equal(real.total, np.tile(INTEGERS[real.summed].sum(0), 10))
            np.testing.assert_array_equal(output.result, real.total)
    assert repeated[0] > 100
    assert repeated[0] == pytest.approx(repeated[1], rel=0.25)


@pytest.mark.slow
def test_tffs_own_runtime_agrees_with_the_protocol(tff_runtime):
    usage = assert_same(both(noisy(15, scale=5e-3), np.tile(INTEGERS[:1], (5, 1)), 3))
    assert usage["repeated_blocks"].any()


@pytest.mark.slow
def test_a_weighted_mean_of_a_structure(any_runtime):
    def value(first, second):
        return collections.OrderedDict(b=np.float32(first), a=np.array(second, np.float16))

    value_type = tff.to_type(collections.OrderedDict(b=SCALAR, a=tff.TensorType(np.float16, [2])))
    factory = privacy.MaskedMeanFactory(CLEAR, 0, bound=2, max_weight=100, max_devices=4)
    process = factory.create(value_type, SCALAR)

    def run(values, weights):
        output = process.next(process.initialize(), values, weights)
        return [output.result["b"], *output.result["a"]], output.measurements["usage"]

    values = [value(0.3, [1, -2]), value(-7, [0, 2]), value(math.nan, [0, 0])]
    mean, usage = run(values, [100.0, 0.5, 0.0])
    assert mean[0] == pytest.approx((30 - 1) / 100.5, abs=2**-15 / 100.5)
    assert mean[1:] == pytest.approx([100 / 100.5, -199 / 100.5], rel=1e-3)
    assert (usage["clipped_devices"], usage["summed_devices"]) == (1, 3)
    assert usage["energy_joules"] == pytest.approx(3 * 0.1 * usage["air_time_seconds"], rel=1e-5)
    assert np.isnan(run(values, [1.0, 1.0, 1.0])[0]).all()
    assert run(values, [0.0, 0.0, 0.0])[0] == [0, 0, 0]
    mean, usage = run(values[:1], [1.0])
    assert (mean, usage["abandoned_rounds"]) == ([0, 0, 0], 1)
    for weight in 101.0, -1.0, math.nan:
        with pytest.raises(Exception, match="max_weight"):
            run(values[:2], [1.0, weight])


@pytest.mark.slow
def test_a_sum_of_floats_is_that_of_the_rounded_values(air_runtime):
    values = np.random.default_rng(0).uniform(-3.3, 3.3, (6, 50))
    factory = privacy.MaskedSumFactory(CLEAR, 0, bound=3, bits=8, diagnostics=True)
    process = factory.create(tff.TensorType(np.float64, [50]))
    output = process.next(process.initialize(), values)
    rounded = np.rint(values.clip(-3, 3) * 128 / 3) * 3 / 128
    np.testing.assert_allclose(output.result, rounded.sum(0), atol=1e-12)
    error = np.linalg.norm(output.result - values.sum(0))
    assert output.measurements["diagnostics"]["error_norm"] == pytest.approx(error)
    assert not process.next(process.initialize(), []).result.any()


@pytest.mark.slow
def test_it_carries_tffs_heavy_hitters(any_runtime):
    channel = radio.Channel(None, radio.StableNoise(1.5, 5e-3), budget=radio.LinkBudget(15))
    exact = privacy.MaskedIntegerSumFactory(channel, 0, upper_bound=2**32 - 1, max_devices=3)
    factory = tff.analytics.IbltFactory(
        capacity=10,
        string_max_bytes=8,
        repetitions=3,
        sketch_agg_factory=exact,
        value_tensor_agg_factory=exact,
    )
    clients = [
        tf.data.Dataset.from_tensor_slices(
            collections.OrderedDict(key=words, value=np.ones((len(words), 1), np.int64))
        )
        for words in (["hello", "air"], ["hello"], ["hello", "air", "mask"])
    ]
    element = collections.OrderedDict(key=np.str_, value=tff.TensorType(np.int64, [1]))
    process = factory.create(tff.SequenceType(element))
    found = process.next(process.initialize(), clients).result
    counts = dict(zip(found.output_strings, found.string_values[:, 0], strict=True))
    assert counts == {b"hello": 3, b"air": 2, b"mask": 1}


@pytest.mark.slow
def test_training_with_masks_is_training_without_a_channel():
    plain = air.simulation.Experiment(
        air.simulation.load_dataset("digits"), partition=air.simulation.Iid(10)
    )
    channel = radio.Channel(None, radio.StableNoise(1.5, 2e-3), budget=radio.LinkBudget(10))
    masked = air.simulation.Experiment(
        plain.dataset,
        partition=plain.partition,
        channel=channel,
        aggregator=privacy.MaskedMeanFactory,
    )
    ours, ideal = (run.run(10, progress=False).metrics for run in (masked, plain))
    assert ours["repeated_blocks"].min() > 0
    np.testing.assert_allclose(ours["train_loss"], ideal["train_loss"], rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "value_type", "message"),
    [
        ({"upper_bound": 9}, SCALAR, "use `MaskedSumFactory`"),
        ({"upper_bound": 9}, tff.TensorType(np.int32, [None]), "known shape"),
        ({"upper_bound": 2**22}, tff.TensorType(np.int32), "1,024 devices.*int32 cannot hold"),
        ({"upper_bound": 0}, SCALAR, "upper_bound"),
        ({"upper_bound": 1.5}, SCALAR, "upper_bound"),
        ({"upper_bound": 1, "sharing": 3}, SCALAR, "sharing"),
        ({"upper_bound": 1}, tff.TensorType(np.int32, [2**27]), "at most 67,108,864 entries"),
    ],
)
def test_bad_types_and_settings_are_named(options, value_type, message):
    with pytest.raises((TypeError, ValueError), match=message):
        privacy.MaskedIntegerSumFactory(CLEAR, **options).create(value_type)


def test_default_releases_no_sum_of_two(air_runtime):
    factory = privacy.MaskedIntegerSumFactory(CLEAR, seed=0, max_devices=8, **BOUNDS)
    process = factory.create(tff.TensorType(np.int32, [300]))
    state = process.initialize()
    pair_output, triple_output = (process.next(state, INTEGERS[:count]) for count in (2, 3))
    assert not pair_output.result.any()
    assert pair_output.measurements["usage"]["abandoned_rounds"] == 1
    np.testing.assert_array_equal(triple_output.result, INTEGERS[:3].sum(0))


def test_two_devices_require_explicit_min_survivors():
    with pytest.raises(privacy.UnsoundUplinkError, match="fewer than 3 devices"):
        privacy.MaskingProtocol(CLEAR, **BOUNDS).run(INTEGERS[:2])
    protocol = privacy.MaskingProtocol(CLEAR, sharing=privacy.Sharing(min_survivors=2), **BOUNDS)
    np.testing.assert_array_equal(protocol.run(INTEGERS[:2], [0, 1]).total, INTEGERS[:2].sum(0))
