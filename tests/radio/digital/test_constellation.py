import numpy as np
import pytest

from tff_air.radio.digital import Constellation
from tff_air.radio.digital.constellation import MODULATIONS

every_order = pytest.mark.parametrize("constellation", [*map(Constellation, MODULATIONS)], ids=str)


@every_order
def test_points_have_unit_energy_and_neighbours_differ_in_one_bit(constellation):
    points = constellation.points
    assert np.mean(np.abs(points) ** 2) == pytest.approx(1, abs=1e-6)
    first, second = np.nonzero(np.isclose(np.abs(points[:, None] - points), constellation.spacing))
    assert len(first) == 4 * constellation.levels * (constellation.levels - 1)
    assert {int(label).bit_count() for label in first ^ second} == {1}


def test_the_labels_of_16qam():
    points = Constellation("16qam").points[[0b0000, 0b0111, 0b1110, 0b1001]] * np.sqrt(10)
    np.testing.assert_allclose(points, [-3 - 3j, -1 + 1j, 1 + 3j, 3 - 1j], rtol=1e-6)


@every_order
def test_detection_equals_a_search_over_all_points(constellation):
    received, gains = np.random.default_rng(0).normal(size=[2, 2000, 2]) @ [1, 1j]
    distances = np.abs(received[:, None] - gains[:, None] * constellation.points)
    np.testing.assert_array_equal(constellation.detect(received, gains), distances.argmin(axis=1))


@every_order
def test_a_blocked_or_overflowing_symbol_still_has_a_label(constellation):
    labels = constellation.detect([1, 3e38 + 3e38j, np.inf, 0], [0, 2 - 2j, 1j, 0]).numpy()
    assert np.all((labels >= 0) & (labels < len(constellation.points)))


def test_an_unknown_modulation_is_refused():
    with pytest.raises(ValueError, match=r"one of qpsk, 16qam, 64qam, 256qam, found '8psk'"):
        Constellation("8psk")
