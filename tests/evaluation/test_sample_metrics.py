import numpy as np
import pytest
from scipy import ndimage

from resmatch_jax.evaluation.sample_metrics import compute_box_coverage, compute_crps, compute_prediction_interval


@pytest.mark.parametrize("sample_count", [2, 4, 30])
def test_interval_has_nominal_coverage_for_any_sample_count(sample_count):
    truth, *samples = np.random.default_rng(0).normal(5, 3, (1 + sample_count, 50_000))
    for level in (0.95, 0.5):
        lower, upper = compute_prediction_interval(np.array(samples), level)
        assert np.mean((lower <= truth) & (truth <= upper)) == pytest.approx(level, abs=0.007)


def test_interval_requires_two_samples():
    with pytest.raises(ValueError, match="at least 2 samples, got 1"):
        compute_prediction_interval(np.ones(1))


def test_box_coverage_detects_samples_that_lack_the_errors_correlation():
    rng = np.random.default_rng(0)
    images = ndimage.gaussian_filter(rng.normal(size=(5, 515, 520)), (0, 3, 3), mode="wrap")
    truth, samples = images[0], images[1:]
    assert compute_box_coverage(samples, truth, 16) == pytest.approx(0.95, abs=0.02)
    assert compute_box_coverage(rng.normal(0, truth.std(), samples.shape), truth, 16) < 0.5


def test_box_coverage_excludes_incomplete_and_masked_boxes():
    samples, truth = np.random.default_rng(0).normal(size=(50, 4, 9)), np.zeros((4, 9))
    truth[0, 0] = truth[0, 8] = 1000
    assert compute_box_coverage(samples, truth, 4) == 0.5
    assert compute_box_coverage(samples, truth, 4, truth == 0) == 1
    assert compute_box_coverage(samples, truth, 4, truth != 0) is compute_box_coverage(samples, truth, 16) is None


@pytest.mark.parametrize(("sample_count", "expected"), [(1, 4), (2, 2), (8, 2)])
def test_crps_of_gaussian_samples_matches_the_closed_form(sample_count, expected):
    """For exact samples it is σ/√π. The mean absolute error of a single sample is twice that."""
    images = np.random.default_rng(0).normal(0, 2, (1 + sample_count, 600, 300))
    images[0, :100] = 1000
    crps = compute_crps(images[1:], images[0], images[0] < 1000)
    assert crps == pytest.approx(expected / np.sqrt(np.pi), rel=0.01)
