"""Units, the link budget and the cell."""

import math

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from tff_air import radio

DEVICES = tf.range(20_000)


def test_dbm_and_watts():
    assert radio.dbm_to_watts(20) == pytest.approx(0.1)
    assert radio.watts_to_dbm(1e-11) == pytest.approx(-80)


def test_a_budget_worked_out_by_hand():
    # 23 dBm − 40 dB − 35 log₁₀ 1000 dB arrive, over −174 + 70 + 5 dBm of noise.
    cell = radio.Cell(radius_m=1000, path_loss_exponent=3.5)
    budget = radio.LinkBudget(
        cell=cell, power_watts=radio.dbm_to_watts(23), bandwidth_hz=1e7, noise_figure_db=5
    )
    assert radio.watts_to_dbm(budget.received_watts) == pytest.approx(-122)
    assert budget.reference_snr_db == pytest.approx(-23)
    assert budget.noise_power == pytest.approx(10**2.3)
    assert radio.LinkBudget(cell=radio.Cell()).reference_snr_db == pytest.approx(20 - 100 + 107)
    assert radio.LinkBudget(math.inf).noise_power == 0


def test_devices_are_uniform_over_the_ring():
    distances = radio.Cell(radius_m=200, min_distance_m=50).distances(DEVICES, [0, 1]).numpy()
    assert stats.kstest(distances, lambda r: (r**2 - 50**2) / (200**2 - 50**2)).pvalue > 1e-4


def test_gains_are_path_loss_times_log_normal_shadowing():
    cell = radio.Cell(path_loss_exponent=3.7, shadowing_db=8)
    distances = cell.distances(DEVICES, [0, 1]).numpy()
    gains_db = 10 * np.log10(cell.relative_gains(DEVICES, [0, 1]).numpy() * cell.edge_gain)
    shadowing = gains_db + 40 + 37 * np.log10(distances)
    assert stats.kstest(shadowing, stats.norm(0, 8).cdf).pvalue > 1e-4
    assert stats.spearmanr(shadowing, distances)[1] > 1e-4


def test_a_place_depends_on_the_id_alone():
    cell, some = radio.Cell(shadowing_db=4), [19_999, 7, 7, 0]
    everyone = cell.relative_gains(DEVICES, [3, 4]).numpy()
    np.testing.assert_allclose(cell.relative_gains(some, [3, 4]), everyone[some], rtol=1e-5)


def test_given_distances():
    cell = radio.Cell(path_loss_exponent=2, distances_m=np.array([100, 50, 10]))
    np.testing.assert_allclose(cell.relative_gains([2, 1, 0], [0, 0]), [100, 4, 1], rtol=1e-5)
    with pytest.raises(ValueError, match="cover all 4 devices"):
        radio.Channel(budget=radio.LinkBudget(cell=cell)).initialize(4, [0, 0])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: radio.LinkBudget(), "Give `snr_db`, or a `cell`"),
        (lambda: radio.LinkBudget(10, noise_dbm=-80), "each set the thermal noise"),
        (lambda: radio.LinkBudget(math.nan), "`snr_db`"),
        (lambda: radio.LinkBudget(10, power_watts=0), "`power_watts`"),
        (lambda: radio.LinkBudget(10, power_watts=1, peak_power_watts=0.5), "`peak_power_watts`"),
        (lambda: radio.Cell(radius_m=5), "`min_distance_m`"),
        (lambda: radio.Cell(distances_m=[50, 101]), "`distances_m`"),
        (lambda: radio.Cell(distances_m=[50], redraw=True), "`redraw`"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
