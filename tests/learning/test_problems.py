import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tff_air import learning


@settings(derandomize=True, max_examples=20, deadline=None)
@given(st.lists(st.integers(0, 6), min_size=1, max_size=4).filter(any), st.integers(0, 99))
def test_the_loss_weighs_all_examples_alike_however_they_are_dealt(sizes, seed):
    rng = np.random.default_rng(seed)
    xs, ys = [rng.normal(size=[n, 3]) for n in sizes], [rng.normal(size=n) for n in sizes]
    weights = rng.normal(size=3)
    residuals = np.concatenate(xs) @ weights - np.concatenate(ys)
    expected = np.mean(residuals**2) / 2 + 0.3 * np.abs(weights).sum()
    assert learning.Lasso(xs, ys, 0.3).loss(weights) == pytest.approx(expected)


def test_the_synthetic_optimum_is_the_sparse_truth_shrunk_by_the_penalty():
    problem = learning.SyntheticLasso().draw(0)
    assert problem.hessians.shape == (100, 50, 50)
    assert np.abs(problem.optimum[problem.optimum != 0]) == pytest.approx([0.95] * 10, abs=0.02)
    assert problem.smoothness == pytest.approx(np.linalg.norm(problem.features, 2) ** 2 / 2000)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: learning.Lasso([[[1.0]]], [], 0.1), "for every device"),
        (lambda: learning.Lasso([[[1.0]], [[1.0, 2.0]]], [[1.0], [1.0]], 0.1), "Device 1"),
        (lambda: learning.Lasso([[[1.0]]], [[[1.0]]], 0.1), "Device 0"),
        (lambda: learning.Lasso([[[np.nan]]], [[1.0]], 0.1), "not finite"),
        (lambda: learning.Lasso([[[0.0]]], [[1.0]], 0.1), "other than zero"),
        (lambda: learning.Lasso([[[1.0]]], [[1.0]], 0), "l1_penalty"),
        (lambda: learning.SyntheticLasso(features=5), "nonzeros"),
        (lambda: learning.SyntheticLasso(features=10**5), "the limit is"),
        (lambda: learning.Quadratic(entries=10**9), "entries"),
    ],
)
def test_a_bad_problem_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
