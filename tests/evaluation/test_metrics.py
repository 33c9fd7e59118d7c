import numpy as np
import pytest
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from resmatch_jax.evaluation import metrics

rng = np.random.default_rng(0)
TRUTH = rng.random((48, 64))
NOISY = TRUTH + rng.normal(0, 0.1, TRUTH.shape)


@pytest.mark.parametrize(("shape", "dtype"), [((48, 64), "f8"), ((90, 3000), "f4"), ((40, 50, 60), "f8")])
def test_psnr_and_ssim_match_scikit_image(shape, dtype):
    truth = (1000 + rng.random(shape)).astype(dtype)
    noisy = truth + rng.normal(0, 0.1, shape).astype(dtype)
    pair, options = (truth.astype(float), noisy.astype(float)), {"data_range": float(np.ptp(truth))}
    assert metrics.psnr(noisy, truth) == pytest.approx(peak_signal_noise_ratio(*pair, **options))
    expected = structural_similarity(*pair, gaussian_weights=True, use_sample_covariance=False, **options)
    assert metrics.ssim(noisy, truth) == pytest.approx(expected)


def test_ssim_excludes_masked_pixels_and_accepts_short_axes():
    truth, noisy, valid_mask = (np.pad(x, ((0, 48), (0, 0))) for x in (TRUTH, NOISY, np.ones(TRUTH.shape, bool)))
    expected = metrics.ssim(NOISY, TRUTH)
    assert metrics.ssim(noisy, truth, valid_mask) == pytest.approx(expected, abs=0.005)
    assert metrics.ssim(np.stack([NOISY] * 3), np.stack([TRUTH] * 3)) == pytest.approx(expected)


def test_range_invariant_psnr_uses_the_least_squares_fit():
    fitted = np.polyval(np.polyfit(NOISY.ravel(), TRUTH.ravel(), 1), NOISY)
    assert metrics.range_invariant_psnr(-7 * NOISY + 100, TRUTH) == pytest.approx(metrics.psnr(fitted, TRUTH))


def test_true_std_has_nominal_coverage_and_a_low_ause():
    std = rng.uniform(0.1, 2, 100_000)
    error = rng.normal(0, std)
    assert metrics.compute_coverage(error, std) == pytest.approx(0.95, abs=0.003)
    ideal, true, uninformed = metrics.compute_ause(error, abs(error), std, rng.random(std.size))
    assert 0 == ideal < true < uninformed / 2
