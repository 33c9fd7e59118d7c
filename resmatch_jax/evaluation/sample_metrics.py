"""Intervals and scores that are computed from posterior samples."""

import itertools

import numpy as np
from jaxtyping import Bool, Float
from scipy import special

from resmatch_jax.evaluation.local_filters import iterate_row_strips


def compute_prediction_interval(
    measurements: Float[np.ndarray, "n ..."], level: float = 0.95
) -> tuple[np.ndarray, np.ndarray]:
    """Compute an interval for the true value of a quantity, from its value in each of n posterior samples.

    The interval is mean ± t · std · √(1 + 1/n), where t is Student's quantile with n - 1 degrees of freedom. For a
    Gaussian quantity its coverage is exact at any n ≥ 2, whereas the range of n samples covers (n - 1) / (n + 1).

    Args:
        measurements: the quantity in each sample, along the first axis. Further axes are separate quantities.
        level: the probability that the interval contains the true value.

    Returns:
        The lower and upper bounds, of shape `measurements.shape[1:]` and in the units of `measurements`.
    """
    sample_count = len(measurements)
    if sample_count < 2:
        raise ValueError(f"measurements must hold at least 2 samples, got {sample_count}.")
    quantile = special.stdtrit(sample_count - 1, (1 + level) / 2)
    mean, std = np.mean(measurements, axis=0, dtype=float), np.std(measurements, axis=0, ddof=1, dtype=float)
    half_width = quantile * std * np.sqrt(1 + 1 / sample_count)
    return mean - half_width, mean + half_width


def compute_box_coverage(
    samples: Float[np.ndarray, "n h w"],
    truth: Float[np.ndarray, "h w"],
    box_size: int,
    valid_mask: Bool[np.ndarray, "h w"] | None = None,
) -> float | None:
    """Measure how often the 95% `compute_prediction_interval` of a box's summed intensity contains the true sum.

    Args:
        samples: at least 2 posterior samples, in the units of `truth`.
        truth: the reference plane.
        box_size: the edge length, in pixels, of the non-overlapping boxes that tile the plane from its origin.
        valid_mask: boxes that contain a False pixel are excluded.

    Returns:
        The fraction of boxes that are covered, or None if the plane has no valid box.
    """
    row_count, column_count = (size // box_size for size in truth.shape)

    def sum_boxes(plane: np.ndarray) -> np.ndarray:
        rows = plane[: row_count * box_size, : column_count * box_size].reshape(row_count, box_size, -1)
        return rows.sum(1, dtype=float).reshape(row_count, column_count, box_size) @ np.ones(box_size)

    if not row_count * column_count:
        return None
    lower, upper = compute_prediction_interval(np.stack([sum_boxes(sample) for sample in samples]))
    true_sums = sum_boxes(truth)
    is_covered = (lower <= true_sums) & (true_sums <= upper)
    if valid_mask is not None and not valid_mask.all():
        is_covered = is_covered[sum_boxes(valid_mask) == box_size**2]
    return float(is_covered.mean()) if is_covered.size else None


def compute_crps(
    samples: Float[np.ndarray, "n h w"], truth: Float[np.ndarray, "h w"], valid_mask: np.ndarray | None = None
) -> float:
    """Compute the continuous ranked probability score E|x - truth| - E|x - x'| / 2, averaged over the pixels.

    The second term uses distinct samples only (Ferro 2014), so the score's expectation does not depend on n ≥ 2.

    Args:
        samples: posterior samples in the units of `truth`. One sample is scored as a point estimate, which gives its
            mean absolute error.
        truth: the reference plane.
        valid_mask: a boolean plane that selects the pixels to average.

    Returns:
        The score in the units of `truth`. Lower is better.
    """
    weights = np.broadcast_to(True if valid_mask is None else valid_mask, truth.shape)
    sample_count, total = len(samples), 0.0
    for rows in iterate_row_strips(truth.shape):
        strips = samples[:, rows]
        scores = sum(np.abs(strip - truth[rows]) for strip in strips) / sample_count
        if sample_count > 1:
            distances = sum(np.abs(first - second) for first, second in itertools.combinations(strips, 2))
            scores -= distances / (sample_count * (sample_count - 1))
        total += float(np.sum(scores * weights[rows], dtype=float))
    return total / np.count_nonzero(weights)
