import jax
import numpy as np
import pytest
from scipy import ndimage

from resmatch_jax.superres.methods.fast_v2_scores import (
    compute_pattern_score,
    compute_pixel_weights,
    compute_sample_score,
    compute_spectrum_score,
    crps,
)


def sample_gaussian_fields(seed, widths):
    noise = np.random.default_rng(seed).normal(size=(3, 24, 32, 32))
    smooth = ndimage.gaussian_filter(noise, widths, mode="wrap", axes=(2, 3))
    return (smooth / smooth.std()).astype("f4")


@jax.jit
def compute_score(target, samples, mean=0.0):
    ones = np.ones(target.shape[1:])
    return compute_sample_score(jax.numpy.concatenate([target, samples]), mean * ones, ones)


def test_crps_of_gaussian_samples_is_exact():
    images = 3 * np.random.default_rng(0).normal(size=(3, 200_000))
    assert crps(images) == pytest.approx(3 / np.sqrt(np.pi), rel=0.01)


def test_samples_of_the_target_distribution_score_best():
    target, correct = sample_gaussian_fields(0, (1, 3))[:1], sample_gaussian_fields(1, (1, 3))[1:]
    speckle = np.random.default_rng(2).normal(0, 0.1, correct.shape)
    incorrect = {
        "narrow": 0.7 * correct,
        "wide": 1.4 * correct,
        "alike": correct[[0, 0]],
        "biased": correct + 0.5,
        "turned": sample_gaussian_fields(1, (3, 1))[1:],
        "smooth": sample_gaussian_fields(1, (2, 6))[1:],
        "speckled": correct + speckle,
    }
    assert [
        name for name, samples in incorrect.items() if compute_score(target, samples) <= compute_score(target, correct)
    ] == []


def test_target_spectrum_minimizes_the_spectrum_score():
    target, correct = sample_gaussian_fields(0, (1, 1))[:1], sample_gaussian_fields(1, (1, 1))[1:]
    incorrect = [
        0.8 * correct,
        1.3 * correct,
        sample_gaussian_fields(1, (1.3, 1.3))[1:],
        correct + sample_gaussian_fields(2, (4, 4))[1:],
        correct[[0, 0]],
    ]
    best, *others = (
        compute_spectrum_score(np.concatenate([target, samples])).mean() for samples in (correct, *incorrect)
    )
    assert min(others) > best


def test_spectrum_score_matches_the_mean_power_not_the_median():
    noise = np.random.default_rng(0).normal(size=(3, 4, 128, 128)).astype("f4")
    noise[0, 0] *= 5**0.5  # so the target's mean power is 2, and its median 1
    median, mean = (
        compute_spectrum_score(noise * np.float32([1, gain, gain])[:, None, None, None]).mean() for gain in (1, 2**0.5)
    )
    assert mean < median


def test_pattern_score_is_the_power_of_a_shared_grid():
    rng = np.random.default_rng(0)
    noise, cell = rng.normal(1, 1, (2, 50, 32, 32)), rng.normal(0, 0.3, (4, 4))
    assert compute_pattern_score(noise, 4) == pytest.approx(0, abs=2e-3)
    assert compute_pattern_score(noise + np.tile(cell, (8, 8)), 4) == pytest.approx(cell.var(), rel=0.1)


def test_pixel_weights_are_half_uniform_and_half_proportional_to_variance():
    np.testing.assert_allclose(compute_pixel_weights(np.float32([[[0, 0], [0, 7]]])), [[[0.5, 0.5], [0.5, 2.5]]])


def test_undershoot_costs_more_than_overshoot():
    target, samples = (np.maximum(sample_gaussian_fields(seed, (2, 2)), 0) for seed in (0, 1))
    offset = 0.3 * (samples == 0)
    below, above = (compute_score(target[:1], (samples + sign * offset)[1:], target.mean()) for sign in (-1, 1))
    assert below > above + 0.3


def test_outlier_penalty_grows_superlinearly():
    target, samples = sample_gaussian_fields(0, (1, 3))[:1], sample_gaussian_fields(1, (1, 3))[1:]
    spike = np.zeros_like(samples)
    spike[0, 0, 16, 16] = -1
    correct, small_outlier, large_outlier = (compute_score(target, samples + height * spike) for height in (0, 30, 300))
    assert large_outlier - correct > 50 * (small_outlier - correct) > 0
