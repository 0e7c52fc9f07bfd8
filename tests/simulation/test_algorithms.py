import collections
import dataclasses
import functools

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff

from tff_air import aggregators, learning, runtime, simulation
from tff_air.simulation import FedAvg, FedSgd

BATCH = collections.OrderedDict(x=tf.TensorSpec([None, 1]), y=tf.TensorSpec([None, 1]))
slow = pytest.mark.slow


def model_fn(bias=False):
    line = tf.keras.layers.Dense(1, None, bias, "zeros", input_shape=[1])
    return tff.learning.models.from_keras_model(
        tf.keras.Sequential([line]), tf.keras.losses.MeanSquaredError(), BATCH
    )


def two_rounds(algorithm):
    """One client with two batches, on each of which the gradient is 2(w − 10)."""
    rows = collections.OrderedDict(x=[[1.0], [1.0]], y=[[10.0], [10.0]])
    process = algorithm.build(model_fn, tff.aggregators.MeanFactory())
    state = process.initialize()
    for _ in range(2):
        state = process.next(state, [tf.data.Dataset.from_tensor_slices(rows).batch(1)]).state
    return process, process.get_model_weights(state).trainable[0].item()


def scheduled_fed_avg(rate, clip_norm):
    return FedAvg(
        rate,
        server_optimizer=learning.Momentum(1, 0.5),
        server_schedule=learning.WarmUp(2),
        client_schedule=learning.InverseTime(),
        client_clip_norm=clip_norm,
    )


@pytest.mark.parametrize(
    ("algorithm", "expected"),
    [
        # Clients move by 2 · 0.1 · 3, and then by half of that.
        pytest.param(scheduled_fed_avg(0.1, 3), 0.6 / 2 + (0.3 + 0.3), id="all of FedAvg's"),
        # The gradients are 20, which is clipped, and 2(10 − 4).
        pytest.param(
            FedSgd(0.25, server_schedule=learning.InverseTime(), client_clip_norm=16),
            4 + 12 / 8,
            id="all of FedSgd's",
            marks=slow,
        ),
        pytest.param(FedAvg(0.25, client_clip_norm=16), 10 - 3 / 4, id="FedAvg clips", marks=slow),
        pytest.param(
            FedSgd(server_optimizer=learning.AdaGradOta(1, beta_1=0, epsilon=0, alpha=1)),
            1 + 18 / 38,
            id="AdaGrad-OTA",
            marks=slow,
        ),
    ],
)
def test_two_rounds_worked_by_hand(any_runtime, algorithm, expected):
    assert two_rounds(algorithm)[1] == pytest.approx(expected, rel=1e-5)


@slow
def test_new_client_settings_compile_nothing(air_runtime):
    two_rounds(scheduled_fed_avg(0.1, 3))
    before = runtime.compilations()
    process, _ = two_rounds(scheduled_fed_avg(0.2, 1))
    assert runtime.compilations() == before
    assert runtime.explain(process.next).compiled


@slow
def test_error_feedback_in_tffs_builder(any_runtime):
    factory = aggregators.TopK(0.5, error_feedback=True).wrap(tff.aggregators.MeanFactory(), 0)
    process = learning.build_with_devices(
        lambda: FedSgd(0.5).build(functools.partial(model_fn, bias=True), factory), 2
    )
    rows = collections.OrderedDict(x=[[1.0]], y=[[10.0]])
    state = process.initialize()
    for _ in range(2):
        state = process.next(state, [tf.data.Dataset.from_tensor_slices(rows).batch(1)], [1]).state
    # The slope fits the example in round 1. The bias's gradient of that round arrives in round 2.
    assert [w.item() for w in process.get_model_weights(state).trainable] == [10, 10]


def test_default_rates_are_settings_like_any_other():
    assert (FedSgd(), FedAvg()) == (FedSgd(0.1), FedAvg(0.1, 1.0))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: FedSgd(0.1, server_optimizer=learning.FedAdam()), "has its own `learning_rate`"),
        (lambda: FedSgd(server_optimizer="adam"), "`server_optimizer` must be"),
        (lambda: FedSgd(server_schedule=lambda k: 1 / k), "`server_schedule` must be"),
        (lambda: FedAvg(client_schedule=0.5), "`client_schedule` must be"),
        (lambda: FedAvg(client_clip_norm=0), "`client_clip_norm` must be"),
        (lambda: FedAvg(server_learning_rate=0), "`server_learning_rate` must be"),
    ],
)
def test_refuses_bad_settings(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


@slow
@pytest.mark.parametrize("algorithm", [FedSgd, FedAvg])
@pytest.mark.parametrize(
    "optimizer",
    [learning.Momentum, learning.FedAdam, learning.FedYogi, learning.AdaGradOta, learning.AdamOta],
)
def test_default_rates_train_the_default_model(algorithm, optimizer):
    experiment = simulation.Experiment(
        simulation.load_digits(), algorithm=algorithm(server_optimizer=optimizer())
    )
    assert experiment.run(100, progress=False).summary["test_accuracy"] > 0.75


@slow
def test_a_continued_run_keeps_its_moments_schedules_and_residuals(tmp_path):
    experiment = simulation.Experiment(
        simulation.load_digits(),
        algorithm=dataclasses.replace(
            scheduled_fed_avg(0.1, 1),
            server_optimizer=learning.AdamOta(),
            server_schedule=learning.Cosine(5),
        ),
        sampling=simulation.Sampling(clients_per_round=60),
        compression=aggregators.TopK(0.3, error_feedback=True),
    )
    experiment.run(3, tmp_path, progress=False)
    continued, unbroken = (experiment.run(7, folder, progress=False) for folder in (tmp_path, None))
    assert continued.metrics.equals(unbroken.metrics)
    for ours, theirs in zip(*(x.model.get_weights() for x in (continued, unbroken)), strict=True):
        np.testing.assert_array_equal(ours, theirs)
