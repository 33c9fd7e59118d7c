"""The image-based reference of MicroFM's section 3.3: a kernel estimated from the edges in axial sections."""

import numpy as np
from jaxtyping import Float
from scipy import ndimage

_MIN_EDGE_COUNT = 10
_MAX_EDGE_COUNT = 4000


def estimate_edge_spread_kernel(
    sections: Float[np.ndarray, "n z x"], size: int
) -> Float[np.ndarray, "size size"] | None:
    """Estimate the blur of solid objects. The flanks of thin structures give a kernel that is too narrow.

    Args:
        sections: axial sections on square pixels.
        size: the kernel's odd height and width.

    Returns:
        The outer product of the axial and the lateral line spread function, or None if there are too few edges.
    """
    dz, dx = (ndimage.gaussian_filter(sections, 1.0, order=order, axes=(1, 2)) for order in ((1, 0), (0, 1)))
    axial = _estimate_line_spread(sections, dz, dx, size)
    lateral = _estimate_line_spread(sections.mT, dx.mT, dz.mT, size)
    return None if axial is None or lateral is None else np.outer(axial, lateral)


def _estimate_line_spread(
    sections: np.ndarray, normal_gradient: np.ndarray, tangent_gradient: np.ndarray, size: int
) -> np.ndarray | None:
    """Average the strong edges whose normal is near axis 1, aligned at their steepest point, and differentiate."""
    magnitude, radius = np.abs(normal_gradient), size // 2 + 1
    is_steepest = magnitude == ndimage.maximum_filter(magnitude, (1, 5, 1))
    is_edge = is_steepest & (magnitude > 2 * np.abs(tangent_gradient)) & (magnitude > np.quantile(magnitude, 0.97))
    is_edge[:, :2] = is_edge[:, -2:] = False
    n, z, x = (index[:: max(1, int(is_edge.sum()) // _MAX_EDGE_COUNT), None] for index in np.nonzero(is_edge))
    if len(n) < _MIN_EDGE_COUNT:
        return None
    offsets = np.sign(normal_gradient[n, z, x]).astype(int) * np.arange(-radius, radius + 1)
    edge_spread = sections[n, np.clip(z + offsets, 0, sections.shape[1] - 1), x].mean(axis=0)
    line_spread = np.maximum(edge_spread[2:] - edge_spread[:-2], 0)
    return line_spread / line_spread.sum() if line_spread.any() else None
