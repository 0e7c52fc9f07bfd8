import json
import math

import numpy as np
import pandas as pd
import pytest
import tensorflow_federated as tff

from tff_air import aggregators, radio, studies
from tff_air.radio import Transceiver

RAYLEIGH = radio.Channel(radio.Rayleigh(), budget=radio.LinkBudget(0))


def measure(schemes, axis, values, channel=RAYLEIGH, **options):
    return studies.measure_link(schemes, channel, axis, values, progress=False, **options)


def test_the_papers_scheme_has_its_closed_form_error(tmp_path):
    result = measure({"=paper": Transceiver()}, "devices", [2, 8], output_dir=tmp_path, trials=400)
    table, devices = result.table, np.array([2, 8])
    # Var|h| / N from the fading, and σ² / (N E|h|)² from the noise.
    expected = (4 / math.pi - 1) / devices + 4 / math.pi / devices**2
    assert np.all(np.abs(table["mse_mean"] - expected) < 4 * table["mse_standard_error"])
    assert np.all(table["mse_standard_error"] < 0.03 * expected)
    assert table["active_devices"].tolist() == [2, 8]

    summary = json.loads((tmp_path / "summary.json").read_bytes())
    assert summary["mse_median"] == {"=paper": dict(zip("28", table["mse_median"], strict=True))}
    assert pd.read_csv(tmp_path / "errors.csv")["scheme"].tolist() == ["'=paper"] * 2
    assert (tmp_path / "errors.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_inversions_median_error_follows_the_weakest_gain():
    table = measure(
        {"zf": Transceiver.inversion()}, "snr_db", [0, 20], devices=5, trials=1000
    ).table
    # The weakest of N gains is exponential with mean 1/N.
    expected = np.array([1, 0.01]) / 25 / (math.log(2) / 5)
    np.testing.assert_allclose(table["mse_median"], expected, rtol=0.15)


@pytest.mark.slow
def test_blind_combinings_error_falls_with_the_antennas():
    table = measure(
        {"blind": Transceiver.blind()}, "antennas", [2, 8], devices=4, trials=1000
    ).table
    expected = (4 + 1) / (np.array([2, 8]) * 4)
    assert np.all(np.abs(table["mse_mean"] - expected) < 4 * table["mse_standard_error"])


@pytest.mark.slow
def test_a_second_uplinks_costs_do_not_replace_the_firsts():
    def both_sums(channel, seed):
        inner = aggregators.OverTheAirSumFactory(channel, seed, transceiver=Transceiver())
        return tff.aggregators.MeanFactory(inner, inner)

    [row] = measure({"two": both_sums}, "snr_db", [0], trials=1).table.to_dict("records")
    assert (row["channel_uses"], row["uplink/mean_weight/usage/channel_uses"]) == (128, 1)


@pytest.mark.slow
def test_an_error_that_is_not_finite_is_counted_and_named():
    result = measure({"raw": radio.digital.Unprotected()}, "snr_db", [-10], trials=5)
    assert result.table["mse_median"].tolist() == [math.inf]
    assert "not finite" in result.plot().axes[0].get_legend().get_texts()[0].get_text()


@pytest.mark.parametrize(
    ("axis", "values", "options", "message"),
    [
        ("power", [1], {}, "`axis`"),
        ("snr_db", [1, 1], {}, "`values` that differ"),
        ("antennas", [1, 2], {}, "is for one antenna"),
        ("devices", [10**6], {"entries": 10**6}, "`entries`"),
        (
            "snr_db",
            [1],
            {"channel": radio.Channel(budget=radio.LinkBudget(cell=radio.Cell()))},
            "SNR",
        ),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(tmp_path, axis, values, options, message):
    with pytest.raises(ValueError, match=message):
        measure({"paper": Transceiver()}, axis, values, output_dir=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
