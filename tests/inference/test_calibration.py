import numpy as np
import pytest

from resmatch_jax.inference.calibration import Calibration, fit_calibration, fit_proportional_calibration


def test_recovers_a_known_line():
    rng = np.random.default_rng(0)
    std = rng.uniform(0.1, 1, 400_000)
    fit = fit_calibration(std, rng.normal(0, 1.7 * std + 0.2))
    assert (fit.slope, fit.intercept) == pytest.approx((1.7, 0.2), abs=0.02)


def test_a_negative_intercept_keeps_sigma_positive_and_monotonic():
    result = Calibration(1.0, -0.5)(np.array([1e-3, 0.1, 0.6, 2.0]))
    assert (result > 0).all() and (np.diff(result) > 0).all() and result[-1] == 1.5


@pytest.mark.parametrize("std", [np.linspace(1, 0.5, 100_000), np.ones(100_000)])
def test_an_uninformative_sigma_is_calibrated_to_the_rmse(std):
    error = np.random.default_rng(0).normal(0, np.linspace(1, 3, std.size))
    fit = fit_calibration(std, error)
    assert fit.slope > 0
    assert np.mean(fit(std) ** 2) == pytest.approx(np.mean(error**2), rel=0.01)


def test_a_nearly_constant_sigma_is_scaled_to_the_rmse():
    rng = np.random.default_rng(0)
    rank = rng.random(100_000)
    std, error = 0.34 + 0.01 * rank, (0.2 + 0.6 * rank) * rng.normal(size=rank.shape)
    assert fit_calibration(std, error)(std).mean() == pytest.approx(error.std(), rel=0.1)


def test_proportional_calibration_recovers_a_known_slope():
    rng = np.random.default_rng(0)
    std = np.exp(rng.normal(0, 2, 100_000))
    fit = fit_proportional_calibration(std, rng.normal(0, 1.7 * std))
    assert (fit.slope, fit.intercept) == pytest.approx((1.7, 0), abs=0.02)
