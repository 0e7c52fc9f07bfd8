"""What a notebook and the API reference show of each public name."""

import functools
import importlib
import inspect
import re
import typing

import numpy as np
import pytest
import tensorflow_federated as tff

import tff_air as air
from tff_air import aggregators, analytics, learning, privacy, radio, simulation, studies
from tff_air.privacy.sampling import Secret

PACKAGES = [
    "stack",
    "files",
    "radio",
    "radio.digital",
    "runtime",
    "aggregators",
    "privacy",
    "learning",
    "analytics",
    "analytics.drift",
    "simulation",
    "simulation.language",
    "studies",
    "studies.audits",
]
CHANNEL = radio.Channel(radio.Rayleigh(), radio.StableNoise(1.5, 1e-3))
LINK = radio.Channel(radio.Rayleigh(), budget=radio.LinkBudget(snr_db=20))
BUDGET = privacy.Privacy(epsilon=8, delta=1e-5, rounds=10)
X = np.random.default_rng(0).normal(size=(300, 200))
DATA = simulation.Dataset.from_arrays(X, np.arange(300) % 3, (X[:3], np.arange(3)))


def exported(package):
    module = importlib.import_module(f"tff_air.{package}")
    return {name: getattr(module, name) for name in module.__all__}


def concrete_classes(package):
    return {
        name: each
        for name, each in exported(package).items()
        if inspect.isclass(each) and not inspect.isabstract(each)
    }


def uplink():
    return aggregators.OverTheAirMeanFactory(CHANNEL, seed=0)


@pytest.mark.parametrize("package", [*PACKAGES, "rules"])
def test_a_docstring_starts_with_a_line_of_whole_sentences(package):
    first_lines = {
        name: (each.__doc__ or "").partition("\n")[0]
        for name, each in exported(package).items()
        if not typing.get_origin(each)  # A type alias has no docstring of its own.
    }
    assert [name for name, line in first_lines.items() if not line.endswith(".")] == []


@pytest.mark.parametrize("package", PACKAGES)
def test_no_class_prints_as_an_address(package):
    classes = concrete_classes(package)
    assert [name for name, each in classes.items() if each.__repr__ is object.__repr__] == []


@pytest.mark.parametrize("package", ["studies", "studies.audits"])
def test_whatever_a_study_returns_has_a_table_and_a_plot(package):
    functions = filter(inspect.isfunction, exported(package).values())
    kinds = [typing.get_type_hints(function)["return"] for function in functions]
    results = {kind for kind in kinds if kind and kind.__module__.startswith("tff_air.studies")}
    audits = studies.audits
    results -= {audits.Canary, audits.Claim, audits.Observer, studies.intervals.Interval}
    assert len(results) >= 3
    for kind in results | {studies.NextWordResult, simulation.SweepResult}:
        assert {"table", "plot"} <= {*dir(kind), *kind.__dataclass_fields__}, kind


PARTS = {
    "Scaling(centre=[": lambda: simulation.Scaling.standardizing(X),
    "transitions=float64[10, 10]": lambda: simulation.MatrixLabelNoise(np.eye(10)),
    "model=Sequential(...)": lambda: simulation.Experiment(DATA, simulation.mlp((200,), 3)),
    "model=<lambda>, seed=3)": lambda: simulation.Experiment(DATA, lambda: None, seed=3),
    "aggregator=partial(OverTheAirMeanFactory, scheduler=RandomScheduler(": lambda: studies.Uplink(
        LINK,
        aggregator=functools.partial(
            aggregators.OverTheAirMeanFactory, scheduler=radio.RandomScheduler(2)
        ),
    ),
    "clip_norm=2": lambda: learning.Clipped(tff.learning.optimizers.build_sgdm(0.1), 2.0),
    "Quadratic(devices=10, entries=4096": learning.Quadratic,
    "mapping=sign": lambda: analytics.drift.Signs(mapping=np.sign),
    "Query(Mean(": lambda: analytics.Query(analytics.Mean()),
    "upper_bound=7": lambda: privacy.MaskingProtocol(LINK, upper_bound=7),
    "StableSumQuery(1.0, StableNoise(": lambda: privacy.StableSumQuery(1, CHANNEL.interference),
    "ReplayedNoise(": lambda: radio.ReplayedNoise(X.ravel()),
    "AutoReceiver(": lambda: aggregators.receiver_factory(radio.AutoReceiver(), uplink()),
    "repeats=3": lambda: aggregators.repeating_factory(3, uplink()),
    "TopK(": lambda: aggregators.TopK(0.1).wrap(uplink(), 0),
    "minimum=5": lambda: aggregators.minimum_cohort_factory(5, uplink()),
    "MaskedMeanFactory(": lambda: privacy.MaskedMeanFactory(LINK, bound=1.0),
    "DigitalMeanFactory(": lambda: aggregators.DigitalMeanFactory(LINK),
}


@pytest.mark.parametrize("expected", PARTS)
def test_a_part_prints_its_settings_briefly(expected):
    text = repr(PARTS[expected]())
    assert expected in text
    assert "0x" not in text
    assert len(text) < 600


def test_no_secret_is_printed():
    secret = Secret.fresh()
    experiment = simulation.Experiment(DATA, privacy=BUDGET)
    parts = [
        experiment,
        air.runtime.ExecutionContext(),
        privacy.PrivateMeanFactory(radio.Channel(), BUDGET, 100, seed=secret),
        privacy.StableSumQuery(1, CHANNEL.interference, seed=secret),
        aggregators.OverTheAirMeanFactory(CHANNEL),
        simulation.CohortSampler(experiment.clients, simulation.Sampling(), 0, key=int(secret)),
    ]
    for part in parts:
        assert not re.search(r"\d{10}", f"{part!r} {part}")
