import dataclasses
import functools

import numpy as np
import pytest

import tff_air as air
from tff_air.simulation import Dataset, Experiment, Iid
from tff_air.stack import keras

X = np.random.default_rng(0).normal(size=(120, 40))
LABELS = X[:, :3].argmax(axis=1)
STAGED = Experiment(
    Dataset.from_arrays(X, LABELS, (X[:50], LABELS[:50])),
    lambda: keras.Sequential([keras.layers.Dense(3, use_bias=False, input_shape=(40,))]),
    channel=air.radio.Channel(interference=air.radio.StableNoise(0.5, 1e6)),
    partition=Iid(4),
    aggregator=functools.partial(air.aggregators.OverTheAirMeanFactory, diagnostics=True),
    repeats=2,
    receiver=air.radio.EntryClipping(100.0),
    compression=air.aggregators.RandomMask(0.5),
)


@pytest.mark.slow
def test_the_receiver_sees_only_what_was_sent_and_the_error_is_the_optimizers():
    row = STAGED.run(1, progress=False).metrics.iloc[0]
    assert row["channel_uses"] == 2 * 60 / 2
    assert row["clipped_share"] == 1
    # The mask doubles the 60 entries that it sent, each of which is at the threshold.
    assert row["error_norm"] == pytest.approx(2 * 100 * 60**0.5, abs=row["ideal_norm"])


@pytest.mark.slow
def test_a_run_with_the_automatic_receiver_resumes_exactly(tmp_path):
    channel = air.radio.Channel(air.radio.Rayleigh(), air.radio.StableNoise(1.1, 1e-2))
    experiment = dataclasses.replace(
        STAGED, channel=channel, repeats=1, receiver=air.radio.AutoReceiver(), compression=None
    )
    experiment.run(10, tmp_path / "run", progress=False)
    resumed = experiment.run(20, tmp_path / "run", progress=False).metrics
    unbroken = experiment.run(20, progress=False).metrics
    for column in "train_loss", "noise_alpha", "clip_threshold", "error_norm":
        np.testing.assert_array_equal(np.float32(resumed[column]), np.float32(unbroken[column]))


def test_the_stages_are_settings():
    assert STAGED.settings["receiver"] == {"kind": "EntryClipping", "threshold": 100.0}
    assert STAGED.settings["compression"]["kind"] == "RandomMask"
    assert (STAGED.settings["repeats"], STAGED.settings["combine_repeats"]) == (2, "median")


@pytest.mark.parametrize("name", ["receiver", "repeats", "compression"])
def test_a_wrong_stage_is_named(name):
    with pytest.raises(TypeError, match=f"`{name}`"):
        dataclasses.replace(STAGED, **{name: "auto"})
