import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tff_air.simulation.sweeps import quantiles

HUGE = 1e200


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    st.lists(st.floats(-1e6, 1e6) | st.sampled_from([np.nan, np.inf, -np.inf]), min_size=1),
    st.integers(0, 20),
    st.sampled_from([1, -1]),
)
def test_they_are_numpys_with_a_huge_number_for_each_lost_run(values, twentieths, sign):
    values, level = np.array(values), twentieths / 20
    ((found,),) = quantiles.ranked_quantiles(values[:, None], [level], sign * np.inf)
    stand_ins = np.where(np.isfinite(values), values, sign * HUGE)
    expected = np.quantile(stand_ins, level)
    if twentieths * (len(values) - 1) % 20 == 0:
        expected = np.quantile(stand_ins, level, method="nearest")
    assert found == (sign * np.inf if abs(expected) > 1e7 else pytest.approx(expected, abs=1e-2))


@pytest.mark.parametrize(
    ("metric", "sign"),
    [("test_accuracy", -1), ("qpsk.sinr_db", -1), ("test_loss", 1), ("accumulated_error", 1)],
)
def test_the_worst_end_follows_the_name_unless_it_is_given(metric, sign):
    assert quantiles.worst_value(metric, None) == sign * np.inf
    assert quantiles.worst_value(metric, sign > 0) == -sign * np.inf
