"""A printed or plotted ε is never below the ε that was spent."""

import math
import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

import tff_air as air
from tff_air.privacy import accounting
from tff_air.studies import federated_statistics
from tff_air.studies.audits import canary_audit, observers

# Rounds down at every precision from 1 to 7 digits.
EPSILON = 1.1111111


def parse_epsilon(text):
    return float(re.search(r"ε = ([\d.]*\d)", text).group(1))


@pytest.mark.parametrize("digit_count", [3, 4, 6, 9])
def test_rounded_up_is_a_tight_upper_bound(digit_count):
    for epsilon in 10 ** np.random.default_rng(0).uniform(-9, 9, 500):
        actual = float(accounting.rounded_up(epsilon, digit_count))
        assert epsilon <= actual <= epsilon * (1 + 10 ** (1 - digit_count))
    assert accounting.rounded_up(8.0, digit_count) == "8"
    assert accounting.rounded_up(math.inf, digit_count) == "inf"


def test_analytics_text_and_plot_round_up():
    table = pd.DataFrame({"value": [0.5], "low": [0.4], "high": [0.6]})
    guarantee = {"epsilon": EPSILON, "delta": 1e-5, "is_simulation": False}
    costs = {"clients": 3, "rows": 3, "rounds": 1, "channel_uses": 1}
    estimate = air.analytics.Estimate(
        table, 0.5, 0.4, 0.6, name="mean", is_exact=False, privacy=guarantee, **costs
    )
    figure = federated_statistics.Finding(estimate, "value", None).plot()
    assert parse_epsilon(repr(estimate)) == 1.11112
    assert parse_epsilon(" ".join(text.get_text() for text in figure.findobj(Text))) == 1.112


def test_audits_round_up():
    row = {"claim": "preset", "epsilon": EPSILON, "trials": 1, "hits": 1, "false_hits": 0}
    assert "1.112" in repr(canary_audit.CanaryBounds(pd.DataFrame([row]), 0.95))
    labels = observers.usual_observers(air.radio.Channel(), epsilon=EPSILON)
    assert parse_epsilon(" ".join(labels)) == 1.11112


@pytest.mark.parametrize("noise_multiplier", [0.5, 0.7, 1.0, 1.5, 2.0])
def test_budget_error_rounds_up(noise_multiplier):
    def build_plan(epsilon):
        settings = air.privacy.Privacy(epsilon, 1e-5, 1, noise_multiplier=noise_multiplier)
        return air.privacy.Plan.meeting(settings, air.radio.Channel(), 1, entries=1)

    with pytest.raises(ValueError, match="would spend") as error:
        build_plan(0.01)
    assert parse_epsilon(str(error.value)) >= build_plan(None).guarantee.epsilon
