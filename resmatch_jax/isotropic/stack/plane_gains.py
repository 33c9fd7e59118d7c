"""Detection of jumps in brightness between planes, as at the cuts of a serially sectioned specimen.

No PSF produces such a jump, so deconvolution would explain it by a bright sheet. The gains are divided out before the
restoration and multiplied back afterwards, and a prior is fitted to each slab between jumps separately.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float
from scipy import ndimage

_MIN_LOG_JUMP = 0.08
_MIN_SLAB_PLANE_COUNT = 4
_MIN_LEVEL = 0.02  # A plane with a lower normalized median shows background, whose gain cannot be measured.


def measure_plane_level(plane: Float[np.ndarray, "y x"], valid_mask: Bool[np.ndarray, "y x"]) -> float:
    """Return the median of the valid pixels of a normalized plane, or 0 if it has none."""
    values = plane[::2, ::2][valid_mask[::2, ::2]]
    return float(np.median(values)) if len(values) else 0.0


def estimate_plane_gains(plane_levels: Sequence[float]) -> Float[np.ndarray, "z 1 1"]:
    """Return each plane's gain, given its `measure_plane_level`. All gains are exactly 1 if there is no jump."""
    levels = np.array(plane_levels, np.float32)
    steps = np.diff(np.log(np.maximum(levels, _MIN_LEVEL)))
    # A layer of the specimen rises over several planes, so each of its steps has a neighbor of the same sign.
    # Clamping to _MIN_LEVEL would hide that neighbor at the foot of a dim layer.
    unclamped = np.pad(np.diff(np.log(np.maximum(levels, _MIN_LEVEL / 10))), 1)
    adjacent_steps = np.maximum(np.sign(steps) * unclamped[2:], np.sign(steps) * unclamped[:-2])
    is_large = np.abs(steps) > max(_MIN_LOG_JUMP, 6 * float(np.median(np.abs(np.diff(steps)))))
    is_jump = is_large & (adjacent_steps < np.abs(steps) / 4) & (np.minimum(levels[1:], levels[:-1]) > _MIN_LEVEL)
    log_gains = np.concatenate([[0], np.cumsum(steps * is_jump)])
    # High-pass filtering keeps the jumps of many slabs from accumulating without bound.
    return np.exp(log_gains - ndimage.gaussian_filter1d(log_gains, 5, mode="nearest")).astype(np.float32)[:, None, None]


def find_slab_boundaries(gains: Float[np.ndarray, "z 1 1"]) -> list[int]:
    """Return the index of each slab's first plane, followed by the number of planes."""
    boundaries = [0]
    for index in np.flatnonzero(np.abs(np.diff(np.log(gains.ravel()))) > 2 * _MIN_LOG_JUMP) + 1:
        if boundaries[-1] + _MIN_SLAB_PLANE_COUNT <= index <= len(gains) - _MIN_SLAB_PLANE_COUNT:
            boundaries.append(int(index))
    return [*boundaries, len(gains)]
