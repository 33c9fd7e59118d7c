"""The mean intensity of a drawn region, with an interval from the posterior samples."""

from typing import NamedTuple

import numpy as np
from matplotlib.path import Path

import resmatch_jax

_ELLIPSE_ANGLES = np.linspace(0, 2 * np.pi, 128, endpoint=False)


class RegionMeasurement(NamedTuple):
    """The intensity of one region, in the result's units.

    Attributes:
        pixel_count: The number of result pixels whose centers are in the region.
        intensity: Their average in the posterior mean.
        interval: The 95% interval of the true average, or None with fewer than 2 samples.
    """

    pixel_count: int
    intensity: float
    interval: tuple[float, float] | None


def measure_region(
    vertices: np.ndarray, shape_type: str, mean: np.ndarray, samples: np.ndarray | None
) -> RegionMeasurement | None:
    """Measure one shape, or return None if it is a line or contains no pixel.

    Args:
        vertices: The shape's data, of shape (n, 2), in pixels of `mean`.
        shape_type: napari's name of its type. The vertices of an ellipse are those of its bounding box.
        mean: One plane of the posterior mean, of shape (H, W).
        samples: That plane's samples, of shape (sample_count, H, W).
    """
    if shape_type in ("line", "path"):
        return None
    if shape_type == "ellipse":
        semi_axes = (vertices[[1, 3]] - vertices[0]) / 2
        vertices = vertices.mean(0) + np.stack([np.cos(_ELLIPSE_ANGLES), np.sin(_ELLIPSE_ANGLES)], 1) @ semi_axes
    start, stop = (np.ceil(corner).astype(int).clip(0, mean.shape) for corner in (vertices.min(0), vertices.max(0)))
    centers = np.indices(stop - start).reshape(2, -1).T + start
    rows, columns = centers[Path(vertices).contains_points(centers)].T
    if not len(rows):
        return None
    interval = None
    if samples is not None and len(samples) >= 2:
        intensities = np.array([sample[rows, columns].mean(dtype=float) for sample in samples])
        lower, upper = resmatch_jax.compute_prediction_interval(intensities)
        interval = float(lower), float(upper)
    return RegionMeasurement(len(rows), float(mean[rows, columns].mean(dtype=float)), interval)
