"""Neighbouring data sets move every private sum by at most its stated sensitivity.

Both runs of a pair share a seed, so that their noise cancels in the difference.
"""

import collections
import dataclasses
import json

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff
import tensorflow_privacy as tfp

import tff_air as air
from tff_air import analytics, privacy, radio, simulation
from tff_air.stack import keras

CLIENT_COUNT = 12
FEATURE_COUNT = 3
CLIP_NORM = 0.01
# The noise cancels only up to float32 rounding.
TOLERANCE = 1.01
NOISY_CHANNEL = radio.Channel(
    radio.Rayleigh(), radio.StableNoise(1.8, 1e-4), budget=radio.LinkBudget(40)
)


def generate_client(rng, row_count):
    x = rng.normal(size=(row_count, FEATURE_COUNT)).astype(np.float32)
    return x, rng.integers(2, size=row_count, dtype=np.int32)


def generate_clients(rng):
    return [generate_client(rng, rng.integers(1, 4)) for _ in range(CLIENT_COUNT)]


def generate_replacements(rng, clients, index, extreme_values=(3e38,)):
    """Yields copies of `clients` in which one is relabelled, resized or given extreme values."""
    x, y = clients[index]
    replacements = [(x, 1 - y), generate_client(rng, 40)]
    replacements += [(np.full_like(x, value), y) for value in extreme_values]
    for replacement in replacements:
        yield [*clients[:index], replacement, *clients[index + 1 :]]


def generate_neighbours(rng, clients):
    """Yields each neighbour of `clients`, and the number of additions and removals that make it.

    Fading is drawn by cohort index, so only the last client is added or removed.
    """
    yield clients[:-1], 1
    yield [*clients, generate_client(rng, 40)], 1
    extreme_values = (1e15, -3e38, np.inf, np.nan)
    for neighbour in generate_replacements(
        rng, clients, rng.integers(len(clients)), extreme_values
    ):
        yield neighbour, 2


def check_process(release, sensitivity, norm=2):
    """Checks `release(clients)`, which returns a noisy vector and the outputs without noise."""
    largest_distance = 0
    for seed in range(3):
        rng = np.random.default_rng(seed)
        clients = generate_clients(rng)
        expected_vector, expected_outputs = release(clients)
        for neighbour, edit_count in generate_neighbours(rng, clients):
            vector, outputs = release(neighbour)
            distance = np.linalg.norm(np.subtract(vector, expected_vector, dtype=float), norm)
            assert distance <= edit_count * sensitivity * TOLERANCE
            np.testing.assert_equal(outputs, expected_outputs)
            largest_distance = max(largest_distance, distance)
    assert largest_distance > sensitivity / 10


def build_batches(clients):
    x, y = map(np.concatenate, zip(*clients, strict=True))
    table = air.runtime.ExampleTable(collections.OrderedDict(x=x, y=y))
    return table.cohort(np.arange(len(y)), [len(labels) for _, labels in clients], 4)


def build_linear_model():
    return keras.Sequential([keras.Input([FEATURE_COUNT]), keras.layers.Dense(2)])


@np.errstate(all="ignore")
def compute_client_vectors(clients):
    return np.float32([(2 * y - 1) @ x for x, y in clients])


@pytest.mark.parametrize("preset", ["gaussian", "adaptive", "stable", "pure", "for_free"])
def test_private_mean_presets(air_runtime, preset):
    budget = [8] if preset == "pure" else [8, 1e-5]
    settings = getattr(privacy.Privacy, preset)(*budget, rounds=1, clip_norm=CLIP_NORM)
    factory = privacy.PrivateMeanFactory(NOISY_CHANNEL, settings, CLIENT_COUNT, seed=0)
    process = factory.create(tff.TensorType(np.float32, [FEATURE_COUNT]))
    state = process.initialize()

    def release(clients):
        output = process.next(state, compute_client_vectors(clients))
        if preset == "adaptive":  # The next clip norm is computed from the noisy sum.
            del output.measurements["dp_query_metrics"]["clip_norm"]
        return output.result, output.measurements

    check_process(release, CLIP_NORM / factory.plan(FEATURE_COUNT).divisor, settings.norm)


@pytest.mark.parametrize(
    "query",
    [privacy.StableSumQuery(1, radio.StableNoise(1.5, 1), seed=0), tfp.GaussianSumQuery(1.0, 1.0)],
    ids=["stable", "gaussian"],
)
def test_bounded_sum_in_dp_factory(query):
    factory = tff.aggregators.DifferentiallyPrivateFactory(
        query, privacy.BoundedSumFactory(radio.Channel(radio.Rayleigh()), seed=0)
    )
    process = factory.create(tff.TensorType(np.float32, [FEATURE_COUNT]))
    with air.runtime.execution_context(seed_private_noise=True) as context:
        state = process.initialize()

        def release(clients):
            context.reseed(0)
            output = process.next(state, compute_client_vectors(clients))
            return output.result, output.measurements

        check_process(release, sensitivity=1)


@pytest.mark.slow
def test_federated_evaluation(air_runtime):
    def build_model():
        element_spec = build_batches(generate_clients(np.random.default_rng(0))).table.element_spec
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        return tff.learning.models.from_keras_model(build_linear_model(), loss, element_spec)

    class RecordingFactory(tff.aggregators.UnweightedAggregationFactory):
        """Measures the noisy sum, of which the evaluation returns only ratios."""

        def create(self, value_type):
            inner = factory.create(value_type)

            @tff.federated_computation(*inner.next.type_signature.parameter)
            def run_round(state, value):
                output = inner.next(state, value)
                measurements = tff.federated_zip((output.result, output.measurements))
                return tff.templates.MeasuredProcessOutput(
                    output.state, output.result, measurements
                )

            return tff.templates.AggregationProcess(inner.initialize, run_round)

    settings = privacy.Privacy.gaussian(8, 1e-5, rounds=1)
    factory = privacy.PrivateMeanFactory(radio.Channel(), settings, CLIENT_COUNT, seed=0)
    process = air.learning.build_federated_evaluation(build_model, aggregator=RecordingFactory())
    weights = tff.learning.models.ModelWeights([np.eye(3, 2, dtype="f"), np.zeros(2, "f")], [])
    state = process.initialize()
    check_process(
        lambda clients: process.next(state, weights, build_batches(clients)).measurements,
        sensitivity=1 / CLIENT_COUNT,
    )


def test_langevin_protects_each_example(air_runtime):
    step_size, rng = 0.01, np.random.default_rng(0)
    clients = generate_clients(rng)
    process = air.learning.build_wireless_langevin(
        lambda parameters, batch: tf.square(
            tf.reduce_sum(parameters * batch["x"], 1) - tf.cast(batch["y"], tf.float32)
        ),
        np.ones(FEATURE_COUNT),
        tff.types.tensorflow_to_type(build_batches(clients).table.element_spec),
        radio.Channel(budget=radio.LinkBudget(40)),
        step_size=step_size,
        keep_step=True,
        transceiver=radio.Transceiver.truncated_inversion(update_bound=2),
        privacy=privacy.Privacy.for_free(8, 1e-5, rounds=1, clip_norm=1),
        seed=0,
    )
    state = process.initialize()
    expected = process.next(state, build_batches(clients))
    distances = []
    for index, (x, y) in enumerate(clients):
        for value in -x[0, 0], 1e15, np.inf, np.nan:
            changed_x, changed_y = x.copy(), y.copy()
            changed_x[0, 0], changed_y[0] = value, 1 - y[0]
            neighbour = [*clients[:index], (changed_x, changed_y), *clients[index + 1 :]]
            actual = process.next(state, build_batches(neighbour))
            np.testing.assert_equal(actual.metrics, expected.metrics)
            difference = actual.state["parameters"] - expected.state["parameters"]
            distances.append(np.linalg.norm(difference) / step_size)
    assert 1 < np.max(distances) <= 2 * TOLERANCE


@pytest.mark.parametrize(
    "statistic",
    [
        analytics.Mean((-1, 1)),
        pytest.param(analytics.Histogram(4, (-1, 1)), marks=pytest.mark.slow),
        pytest.param(analytics.FractionOver(0), marks=pytest.mark.slow),
    ],
    ids=["mean", "histogram", "fraction"],
)
def test_analytics(air_runtime, monkeypatch, statistic):
    settings = privacy.Privacy.gaussian(8, 1e-5, rounds=1)
    factory = privacy.PrivateMeanFactory(radio.Channel(), settings, CLIENT_COUNT, seed=0)
    query, outputs = analytics.Query(statistic, factory, max_rows=2), []
    rng = np.random.default_rng(0)
    clients = generate_clients(rng)
    query([x[:, 0] for x, _ in clients])
    run_round, state = query.process.next, query.process.initialize()

    class RewindingProcess:
        def next(self, _, *arguments):
            outputs.append(run_round(state, *arguments))
            return outputs[-1]

    monkeypatch.setattr(query, "process", RewindingProcess())

    def release(clients):
        # The number of clients is public, so an absent client is one without rows.
        summary = query([x[:, 0] * (2 * y - 1) for x, y in clients]).summary()
        for name in "value", "low", "high", "rows", "below", "above":
            summary.pop(name, None)
        sums = outputs[-1].result
        return np.hstack([sums["totals"], sums["rows"]]) * CLIENT_COUNT, summary

    expected_sums, expected_summary = release(clients)
    neighbours = [[generate_client(rng, 0), *clients[1:]]]
    for index in 0, 5:
        neighbours += generate_replacements(rng, clients, index, (1e15, np.inf, np.nan))
    distances = []
    for neighbour in neighbours:
        sums, summary = release(neighbour)
        assert summary == expected_summary
        distances.append(np.abs(sums - expected_sums)[:-1].sum())
        assert abs(sums[-1] - expected_sums[-1]) <= 2 * TOLERANCE
    # A client's tally has an L1 norm of at most `max_rows`.
    assert 0.9 < np.max(distances) <= 2 * 2 * TOLERANCE


def build_dataset(clients):
    x, y = map(np.concatenate, zip(*clients, strict=True))
    names = np.repeat(np.arange(len(clients)), [len(labels) for _, labels in clients])
    test_examples = np.eye(2, FEATURE_COUNT), np.arange(2)
    return simulation.Dataset.from_arrays(x, y, test_examples, clients=names, task="classification")


def check_experiments(experiment, neighbour_datasets, output_directory):
    """Checks round 1, with a server step of 1, against each data set that replaces one client."""

    def release(dataset, name):
        directory = output_directory / name
        result = dataclasses.replace(experiment, dataset=dataset).run(1, directory, progress=False)
        outputs = {key: value for key, value in result.summary.items() if "test_" not in key}
        outputs["settings"] = json.loads((directory / "settings.json").read_bytes())
        outputs["title"], outputs["columns"] = result.title, list(result.metrics)
        weights = np.concatenate([weight.ravel() for weight in result.model.get_weights()])
        return weights * result.plan.divisor / CLIP_NORM, outputs

    expected_sum, expected_outputs = release(experiment.dataset, "original")
    distances = []
    for index, dataset in enumerate(neighbour_datasets):
        actual_sum, outputs = release(dataset, str(index))
        assert outputs == expected_outputs
        distances.append(np.linalg.norm(actual_sum - expected_sum))
    assert 0.1 < np.max(distances) <= 2 * TOLERANCE


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "sampling"),
    [
        (simulation.FedSgd(1.0), simulation.Sampling(client_steps=2)),
        (simulation.FedAvg(1.0), simulation.Sampling(client_steps=8)),
        (simulation.FedAvg(1.0), simulation.Sampling(client_epochs=8)),
    ],
    ids=["fed_sgd", "fed_avg_steps", "fed_avg_epochs"],
)
def test_experiment(algorithm, sampling, tmp_path):
    # Each client's examples fit in one batch, so its update is independent of their secret order.
    rng = np.random.default_rng(0)
    clients = generate_clients(rng)
    experiment = simulation.Experiment(
        build_dataset(clients),
        build_linear_model,
        channel=NOISY_CHANNEL,
        algorithm=algorithm,
        sampling=sampling,
        privacy=privacy.Privacy.gaussian(8, 1e-5, rounds=1, clip_norm=CLIP_NORM),
        privacy_seed=0,
    )
    check_experiments(
        experiment, map(build_dataset, generate_replacements(rng, clients, 0)), tmp_path
    )


@pytest.mark.slow
def test_next_word(tmp_path):
    def build_experiment(first_speeches):
        speeches = {f"speaker {index}": [f"w{index} w1 w2", "w2 w0"] for index in range(10)}
        corpus = simulation.language.Corpus.from_speeches(
            speeches | {"speaker 0": first_speeches},
            proxy=["w5 w4 w3 w2 w1 w0"],
            test=["w3 w3 w1", "w4 w4 w0"],
            sequence_length=4,
        )
        training = {
            "algorithm": simulation.FedAvg(1.0),
            "sampling": simulation.Sampling(client_batch_size=8, client_steps=4),
            "privacy": privacy.Privacy.gaussian(8, 1e-5, rounds=1, clip_norm=CLIP_NORM),
            "privacy_seed": 0,
        }
        return air.studies.NextWord(corpus, training, width=4, dropout=0).experiment()

    neighbour = build_experiment(["secret w5 w5 w5 w4"] * 30)
    check_experiments(build_experiment(["w0 w1 w2"]), [neighbour.dataset], tmp_path)


@pytest.mark.parametrize("seed", range(20))
def test_resizing_one_client_does_not_change_batches_of_others(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(simulation.cohorts, "MAX_EXAMPLES_PER_ROUND", int(rng.choice([120, 10**6])))
    clients = generate_clients(rng)
    sampling = simulation.Sampling(
        int(rng.integers(1, CLIENT_COUNT + 1)),
        int(rng.integers(1, 50)),
        **{str(rng.choice(["client_steps", "client_epochs"])): int(rng.integers(1, 10))},
    )

    def describe_batches(clients):
        partitioned = simulation.Natural().split(build_dataset(clients))
        sampler = simulation.CohortSampler(partitioned, sampling, seed=0, key=seed)
        cohort = sampler.draw_clients(1)
        _, example_counts = sampler.draw(1, cohort)
        return sampler.batch_size, sampler.max_clients, cohort, example_counts[cohort != 0]

    neighbour = [generate_client(rng, 500), *clients[1:]]
    np.testing.assert_equal(describe_batches(neighbour), describe_batches(clients))
