import numpy as np
import pytest
from absl import app, flags
from absl.testing import flagsaver

from tff_air.computations import interference_flags
from tff_air.radio.correlated_noise import AutoregressiveNoise, LongMemoryNoise
from tff_air.radio.gaussian_mixtures import ImpulsiveNoise, IsotropicStableNoise
from tff_air.radio.interference import StableNoise
from tff_air.radio.poisson_field import PoissonField


def law(units, line=""):
    with flagsaver.flagsaver():
        flags.FLAGS(["test", *line.split()])
        return interference_flags.interference(units)


@pytest.mark.parametrize(
    ("units", "line", "expected"),
    [
        ("aggregate", "", StableNoise(1.5, 1e-3)),
        ("aggregate", "--interference=none", None),
        ("relative", "", None),
        ("watts", "", None),
        ("watts", "--interference_scale=0", None),
        ("relative", "--alpha=1.1", StableNoise(1.1, 1e-3)),
        ("watts", "--interference_dbm=30", StableNoise(1.5, 0.5)),
        (
            "relative",
            "--interference=isotropic --interference_per_channel_use --interference_scale=2",
            IsotropicStableNoise(1.5, 2, per_channel_use=True),
        ),
        (
            "aggregate",
            "--interference=stable_plus_gaussian --gaussian_to_stable_db=20 --interference_scale=1",
            StableNoise(1.5, 1) + StableNoise(2, 10),
        ),
        (
            "watts",
            "--interference=impulsive --impulse_to_noise_db=40 --interference_dbm=30",
            ImpulsiveNoise(0.01, 50, 0.5),
        ),
        (
            "aggregate",
            "--interference=autoregressive --interference_correlation=0.5",
            AutoregressiveNoise(1.5, 1e-3, 0.5),
        ),
        (
            "aggregate",
            "--interference=long_memory --alpha=2 --interference_hurst=0.6",
            LongMemoryNoise(2, 1e-3, 0.6),
        ),
        (
            "watts",
            "--interference=poisson --interferer_density_per_m2=1e-5 --interferer_power_dbm=0",
            PoissonField(1e-5, 3, 0),
        ),
        (
            "aggregate",
            "--interference=poisson --interferer_path_loss_exponent=4",
            IsotropicStableNoise(1, 1e-3),
        ),
    ],
)
def test_builds_the_law(units, line, expected, caplog):
    assert law(units, line) == expected
    assert not caplog.text


def test_replays_a_file_at_the_level(tmp_path):
    recording = np.random.default_rng(0).normal(size=(500, 2))
    np.save(path := tmp_path / "x.npy", recording)
    found = law(
        "relative", f"--interference=replay --interference_file={path} --interference_column=2"
    )
    np.testing.assert_array_equal(found.samples, recording[:, 1])
    assert found.scale == 1e-3


@pytest.mark.parametrize("units", ["aggregate", "relative", "watts"])
def test_a_scale_of_zero_overrules_all_else_and_says_so(units, caplog):
    assert law(units, "--interference_scale=0 --interference=replay --interference_dbm=3") is None
    assert "--interference, --interference_dbm" in caplog.text


@pytest.mark.parametrize(
    ("line", "unused"),
    [("--interference_hurst=0.9", "hurst"), ("--interference=poisson --alpha=1", "--alpha")],
)
def test_another_laws_flag_is_reported(line, unused, caplog):
    law("aggregate", line)
    assert f"{unused} has no effect" in caplog.text


@pytest.mark.parametrize(
    ("units", "line", "cause"),
    [
        ("aggregate", "--interference_dbm=-90", "needs a link budget in watts"),
        ("relative", "--interference_dbm=-90", "needs a link budget in watts"),
        ("watts", "--interference_scale=1e-3 --interference_dbm=-90", "no physical unit"),
        ("watts", "--alpha=1.2", "needs a level"),
        ("watts", "--interference=poisson", "or --interferer_density_per_m2"),
        ("watts", "--interference=poisson --interferer_power_dbm=0", "needs --interferer_density"),
        ("relative", "--interference=poisson --interferer_density_per_m2=1", "budget in watts"),
        (
            "watts",
            "--interference=poisson --interferer_density_per_m2=1 --interference_dbm=0",
            "both set the level",
        ),
        ("aggregate", "--interference=replay", "needs --interference_file"),
        ("aggregate", "--alpha=2.5", r"\(0, 2\]"),
    ],
)
def test_refuses_with_the_reason(units, line, cause):
    with pytest.raises((app.UsageError, flags.Error), match=cause):
        law(units, line)
