import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tff_air import files
from tff_air.studies.noise_fit import fit_noise

RNG = np.random.default_rng
STABLE = stats.levy_stable.rvs(1.4, 0, 2, 0.01, size=50_000, random_state=0)


def test_writes_the_fit_and_the_plots_data(tmp_path):
    np.save(tmp_path / "x.npy", STABLE)
    fit_noise(tmp_path / "x.npy", tmp_path / "out")
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert summary["alpha"] == pytest.approx(1.4, abs=0.03)
    assert summary["scale"] == pytest.approx(0.01, rel=0.03)
    assert summary["fits_well"]
    assert abs(summary["lag_1_correlation"]) < 0.02
    row = pd.read_csv(tmp_path / "out/tail.csv").iloc[40]
    assert row["data"] == np.mean(np.abs(STABLE - summary["location"]) > row["threshold"])
    law = stats.levy_stable(summary["alpha"], 0, scale=summary["scale"])
    assert row["stable"] == pytest.approx(2 * law.sf(row["threshold"]))
    assert row["gaussian"] == pytest.approx(2 * stats.norm.sf(row["threshold"] / STABLE.std()))
    assert (tmp_path / "out/tail.png").read_bytes().startswith(b"\x89PNG")
    assert b"/Type3" not in (tmp_path / "out/tail.pdf").read_bytes()
    with pytest.raises(ValueError, match="other settings"):
        fit_noise(STABLE[:1000], tmp_path / "out")


@pytest.mark.parametrize(
    ("samples", "words"),
    [
        (RNG(0).laplace(size=50_000), "tail is too heavy"),
        (RNG(0).exponential(size=50_000), "misses the body"),
    ],
)
def test_says_when_the_noise_is_not_stable(samples, words):
    summary = fit_noise(samples).summary
    assert not summary["fits_well"]
    assert words in summary["verdict"]


@pytest.mark.parametrize(
    "samples",
    [
        np.round(RNG(0).normal(0.3, 1, 50_000)),
        np.clip(np.round(100 * (STABLE - 2)), -20, 20),
        RNG(0).normal(size=(50_000, 2)) @ [1, 1j] + 3j,
        STABLE[:50],
    ],
    ids=["rounded", "clipped", "complex", "short"],
)
def test_a_stable_law_fits_however_it_was_recorded(samples):
    result = fit_noise(samples)
    assert json.loads(json.dumps(result.summary))["fits_well"], result


def test_silence_at_the_ends_is_left_out():
    result = fit_noise(np.pad(STABLE, (5000, 300)))
    assert (result.silent_samples, result.fit) == (5300, fit_noise(STABLE).fit)


def test_reports_correlation_in_time():
    white = RNG(0).normal(size=50_000)
    # Gaussians of correlation 1/2 have signs of correlation (2/π) asin(1/2).
    assert fit_noise(white[1:] + white[:-1]).lag_1_correlation == pytest.approx(1 / 3, abs=0.02)


def test_snapping_shrimp(shared_data):
    # Recorded by Bagge Carlson. The check is a regression on the characteristic function.
    path = shared_data / "shrimp_noise/dolphin.wav"
    result = fit_noise(path)
    t = np.linspace(1, 7, 10)
    decay = -np.log(np.cos(np.outer(t, files.read_recording(path))).mean(axis=1))
    alpha, intercept = np.polyfit(np.log(t), np.log(decay), 1)
    assert result.fit.alpha == pytest.approx(alpha, abs=0.03)
    assert result.fit.scale == pytest.approx(np.exp(intercept / alpha), rel=0.02)
