"""Fidelity and calibration metrics, for planes and volumes. Sums are accumulated in float64, one strip at a time."""

import numpy as np

from resmatch_jax.evaluation.local_filters import SSIM_RADIUS, SSIM_TAPS, apply_separable_filter, iterate_row_strips


def compute_mean_squared_error(prediction: np.ndarray, truth: np.ndarray) -> float:
    """Return the mean of (`truth` - `prediction`)², for arrays that broadcast to one shape."""
    prediction, truth = np.broadcast_arrays(prediction, truth)
    errors = (np.subtract(truth[rows], prediction[rows], dtype=float) for rows in iterate_row_strips(truth.shape))
    return sum(float(np.square(error, out=error).sum()) for error in errors) / truth.size


def fit_affine(prediction: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    """Fit `truth` ≈ gain · `prediction` + offset by least squares.

    Args:
        prediction: an array of any shape, in any units.
        truth: an array of the same shape.

    Returns:
        The gain, which is 0 for a constant `prediction`, and the offset in the units of `truth`.
    """
    prediction_mean, truth_mean = prediction.mean(dtype=float), truth.mean(dtype=float)
    variance = covariance = 0.0
    for rows in iterate_row_strips(truth.shape):
        centered = prediction[rows] - prediction_mean
        variance += float(np.square(centered).sum())
        covariance += float((centered * (truth[rows] - truth_mean)).sum())
    gain = covariance / variance if variance else 0.0
    return gain, float(truth_mean - gain * prediction_mean)


def apply_affine_fit(prediction: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return `prediction` in the units of `truth`, using the gain and offset of `fit_affine`."""
    gain, offset = fit_affine(prediction, truth)
    return gain * prediction + offset


def psnr(prediction: np.ndarray, truth: np.ndarray) -> float:
    """Return the peak signal-to-noise ratio in dB, with max(`truth`) - min(`truth`) as the peak."""
    data_range = np.float64(truth.max()) - np.float64(truth.min())
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(10 * np.log10(data_range**2 / compute_mean_squared_error(prediction, truth)))


def range_invariant_psnr(prediction: np.ndarray, truth: np.ndarray) -> float:
    """Return `psnr` in dB after `apply_affine_fit`."""
    return psnr(apply_affine_fit(prediction, truth), truth)


def ssim(prediction: np.ndarray, truth: np.ndarray, valid_mask: np.ndarray | None = None) -> float:
    """Compute the structural similarity (Wang et al. 2004), with the range of `truth` as the data range.

    Args:
        prediction: a plane or a volume, in the units of `truth`.
        truth: an array of the same shape.
        valid_mask: a boolean array of the same shape. Only windows with a valid center are averaged.

    Returns:
        The mean over all complete windows. An axis that is shorter than the window is mirrored.
    """
    dtype = np.result_type(prediction, truth, np.float32)
    minimum, data_range = float(truth.min()), float(truth.max()) - float(truth.min())
    c1, c2 = (0.01 * data_range) ** 2, (0.03 * data_range) ** 2
    weights = np.broadcast_to(True if valid_mask is None else valid_mask, truth.shape)
    if min(truth.shape) < len(SSIM_TAPS):
        padding = [(SSIM_RADIUS * (size < len(SSIM_TAPS)),) * 2 for size in truth.shape]
        prediction, truth, weights = (np.pad(array, padding, "symmetric") for array in (prediction, truth, weights))
    centers, total, count = (slice(SSIM_RADIUS, -SSIM_RADIUS),) * truth.ndim, np.float64(0), 0
    with np.errstate(invalid="ignore", divide="ignore"):
        for rows in iterate_row_strips(truth.shape, 2 * SSIM_RADIUS):
            # Subtracting the minimum prevents cancellation in the variances of an image with a large offset.
            x, y = (np.subtract(image[rows], minimum, dtype=dtype) for image in (prediction, truth))
            mean_x, mean_y, product, squares = (
                apply_separable_filter(values, SSIM_TAPS) for values in (x, y, x * y, x * x + y * y)
            )
            contrast = (2 * (product - mean_x * mean_y) + c2) / (squares - mean_x**2 - mean_y**2 + c2)
            mean_x, mean_y = mean_x + minimum, mean_y + minimum
            luminance = (2 * mean_x * mean_y + c1) / (mean_x**2 + mean_y**2 + c1)
            total += (luminance * contrast * weights[rows][centers]).sum(dtype=float)
            count += int(np.count_nonzero(weights[rows][centers]))
        return float(total / count)


def compute_coverage(error: np.ndarray, std: np.ndarray, sigmas: float = 1.96) -> float:
    """Return the fraction of pixels with |`error`| ≤ `sigmas` · `std`."""
    is_covered = np.abs(error) <= sigmas * std
    return np.count_nonzero(is_covered) / is_covered.size


def compute_sparsification_curve(error: np.ndarray, score: np.ndarray | None, point_count: int = 50) -> np.ndarray:
    """Compute the RMSE that remains as the pixels with the highest `score` are removed.

    Args:
        error: the error of each pixel.
        score: the predicted uncertainty of each pixel, or None for the ideal ranking by |`error`|.
        point_count: the length of the curve. Point i removes the fraction i / `point_count` of the pixels.

    Returns:
        An array of shape (point_count,), relative to the RMSE of all pixels.
    """
    ranked = np.sort(np.abs(error), axis=None) if score is None else error.ravel()[np.argsort(score, axis=None)]
    cumulative = np.cumsum(np.square(ranked, dtype=float))
    pixel_counts = np.ceil(cumulative.size * (1 - np.arange(point_count) / point_count)).astype(int)
    rmse = np.sqrt(cumulative[pixel_counts - 1] / pixel_counts)
    return rmse / (rmse[0] or 1)


def compute_ause(error: np.ndarray, *scores: np.ndarray) -> list[float]:
    """Return the area between the sparsification curve of each of `scores` and the ideal curve. 0 is a perfect rank."""
    ideal = compute_sparsification_curve(error, None)
    return [float(np.mean(compute_sparsification_curve(error, score) - ideal)) for score in scores]
