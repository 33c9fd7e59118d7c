"""Detection of a few objects, such as dye aggregates, that are far brighter than the rest of the specimen.

They are restored like everything else. They are excluded from the intensity scale, the PSF fit and the training loss,
which they would dominate.
"""

import dataclasses
import itertools
import math

import numpy as np
from scipy import ndimage

from resmatch_jax.isotropic.stack.channel import StackChannel
from resmatch_jax.isotropic.stack.planes import Planes
from resmatch_jax.preprocessing.invalid_pixels import PixelClass

_CELL_SIZE = 8  # pixels
_MIN_PROMINENCE = 5.0  # in mean differences between adjacent pixels
_MIN_HEIGHT_RATIO = 4.0
_MAX_BRIGHT_FRACTION = 0.25
_MIN_ORDINARY_OBJECT_COUNT = 8


def find_bright_object_threshold(channel: StackChannel) -> float:
    """Return an intensity that only exceptionally bright objects exceed, or infinity if the channel has none.

    Objects are exceptional if a gap of `_MIN_HEIGHT_RATIO` separates their peaks from all others. A specimen whose
    brightness varies continuously has no such gap, however wide its range.
    """
    time_count, dark_level = channel.stack.image.get_size("T"), channel.statistics.dark_level
    peaks = np.concatenate([_find_peak_values(channel, time) for time in range(time_count)])
    heights = np.sort(peaks[peaks > dark_level])[::-1] - dark_level
    max_count = min(int(_MAX_BRIGHT_FRACTION * len(heights)), len(heights) - _MIN_ORDINARY_OBJECT_COUNT * time_count)
    if max_count < 1:
        return math.inf
    gaps = np.flatnonzero(heights[:max_count] > _MIN_HEIGHT_RATIO * heights[1 : max_count + 1])
    return dark_level + 2 * float(heights[gaps[-1] + 1]) if len(gaps) else math.inf


def exclude_bright_objects(planes: Planes, threshold: float) -> Planes:
    """Classify a box around each object that exceeds `threshold` as padding. It is twice the size of that region."""
    if threshold == math.inf or planes.values.max() <= threshold:
        return planes
    classes = planes.classes.copy()
    for box in ndimage.find_objects(ndimage.label(planes.values > threshold)[0]):
        margins = [(span.stop - span.start) // 2 + 1 for span in box]
        expanded_box = (slice(max(span.start - m, 0), span.stop + m) for span, m in zip(box, margins, strict=True))
        classes[tuple(expanded_box)] = PixelClass.PADDING
    return dataclasses.replace(planes, classes=classes)


def _find_peak_values(channel: StackChannel, time: int) -> np.ndarray:
    """Return the intensities of the local maxima that stand out from the noise, found on a grid of cubic cells."""
    depth, planes_per_cell = channel.stack.image.get_size("Z"), max(round(_CELL_SIZE / channel.stack.z_ratio), 1)
    layers, step_sum, step_count = [], 0.0, 0
    for plane_indices in itertools.batched(range(depth), planes_per_cell, strict=False):
        cell_maxima = []
        for z in plane_indices:
            plane = channel.read_plane(time, z).filled
            steps = abs(np.diff(plane[::_CELL_SIZE]))
            step_sum += steps.sum(dtype=float)
            step_count += int(np.count_nonzero(steps))
            for axis in (1, 0):
                plane = np.maximum.reduceat(plane, np.arange(0, plane.shape[axis], _CELL_SIZE), axis)
            cell_maxima.append(plane)
        layers.append(np.max(cell_maxima, axis=0))
    cells = np.stack(layers)
    is_prominent = cells - ndimage.minimum_filter(cells, 3) > _MIN_PROMINENCE * step_sum / max(step_count, 1)
    labels, _ = ndimage.label(is_prominent & (cells == ndimage.maximum_filter(cells, 3)))
    # The cells of a saturated object are equal, and count once.
    return cells[labels > 0][np.unique(labels[labels > 0], return_index=True)[1]]
