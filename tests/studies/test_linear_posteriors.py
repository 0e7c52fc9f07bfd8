import numpy as np
import pytest
from sklearn import linear_model

import tff_air as air
from tff_air.studies import linear_posteriors


def test_calibration_by_hand():
    probabilities = np.array([[0.95, 0.05], [0.95, 0.05], [0.35, 0.65], [0.0, 1.0]])
    scores = linear_posteriors.calibration(probabilities, np.array([0, 1, 1, 1]))
    assert scores["accuracy"] == 0.75
    assert scores["ece"] == pytest.approx((0.9 + 0.35) / 4)
    assert scores["log_loss"] == pytest.approx(-np.log(0.95 * 0.05 * 0.65) / 4)
    assert (scores["bin_9_examples"], scores["bin_6_examples"]) == (3, 1)


def test_the_softmax_mode_is_scikit_learns():
    data = air.simulation.load_dataset("digits")
    posterior = linear_posteriors.SoftmaxPosterior(data, np.arange(200), 0.5)
    x, y = (column[:200] for column in posterior.examples.values())
    theirs = linear_model.LogisticRegression(C=0.25, fit_intercept=False, tol=1e-8).fit(x, y)
    np.testing.assert_allclose(posterior.mode, theirs.coef_.T, atol=2e-3)


def test_exact_gaussian_samples_score_perfectly():
    data = air.studies.linear_regression_data(50, 3)
    posterior = linear_posteriors.GaussianPosterior(data, np.arange(len(data)), 0.5, 2.0)
    x, y = posterior.examples.values()
    covariance = np.linalg.inv(x.T @ x / 4 + 4 * np.eye(4))
    mean = covariance @ x.T @ y[:, 0] / 4
    draws = np.random.default_rng(0).multivariate_normal(mean, covariance, 5000)
    scores = posterior.scores(np.mean([posterior.statistics(w[:, None]) for w in draws], 0))
    assert scores == pytest.approx({"mean_error": 0, "variance_ratio": 1}, abs=0.04)
