"""Tiling of an N-dimensional image into overlapping windows of one shape."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

Region = tuple[slice, ...]
_Span = tuple[slice, slice]  # the window and the core of a tile along one axis


class Tile(NamedTuple):
    """One unit of tiled inference, in image coordinates.

    Attributes:
        window: the region that the network reads. It may extend beyond the image.
        core: the region of the output that this tile produces. The cores partition the image.
    """

    window: Region
    core: Region

    @property
    def core_in_window(self) -> Region:
        """The core, relative to the origin of the window."""
        return tuple(slice(c.start - w.start, c.stop - w.start) for c, w in zip(self.core, self.window, strict=True))


def scale_region(region: Region, factor: int) -> Region:
    """Return `region` on a grid that is `factor` times as fine."""
    return tuple(slice(bounds.start * factor, bounds.stop * factor) for bounds in region)


def round_up(size: int, multiple: int) -> int:
    """Return the smallest multiple of `multiple` that is at least `size`."""
    return -(-size // multiple) * multiple


def plan_tiles(shape: Sequence[int], window: Sequence[int], halo: Sequence[int], edge_halo: bool = False) -> list[Tile]:
    """Cover an image with the minimum number of tiles.

    Args:
        shape: the image size per axis, in pixels.
        window: the window size per axis.
        halo: the minimum distance between a core and the edge of its window, per axis.
        edge_halo: whether the halo also applies at the image's edges, where windows then extend beyond the image.

    Returns:
        The tiles in raster order.
    """
    return _combine_spans([_plan_spans(*sizes, edge_halo) for sizes in zip(shape, window, halo, strict=True)])


def plan_inner_tiles(shape: Sequence[int], window_size: int, halo: int) -> list[Tile]:
    """Cover an image as `extract_patches_inner` in the ResMatching authors' code does.

    The image is padded at the end of each axis to a multiple of the core size. Cores lie on a regular grid, and a
    window that would leave the padded image is shifted inwards.

    Args:
        shape: the image size per axis, in pixels.
        window_size: the window size on every axis.
        halo: the margin around a core that is not at an edge.

    Returns:
        The tiles in raster order.
    """
    return _combine_spans([_plan_inner_spans(size, window_size, halo) for size in shape])


def _combine_spans(spans_by_axis: Sequence[list[_Span]]) -> list[Tile]:
    return [Tile(*map(tuple, zip(*spans, strict=True))) for spans in itertools.product(*spans_by_axis)]


def _plan_spans(size: int, window_size: int, halo: int, edge_halo: bool) -> list[_Span]:
    spans = []
    window_start, core_start = -halo if edge_halo else 0, 0
    while core_start < size:
        is_last = not edge_halo and window_start + window_size >= size
        core_stop = size if is_last else min(window_start + window_size - halo, size)
        if core_stop <= core_start:
            raise ValueError(f"window size {window_size} must exceed twice the halo, got halo={halo}")
        spans.append((slice(window_start, window_start + window_size), slice(core_start, core_stop)))
        window_start, core_start = core_stop - halo, core_stop
    return spans


def _plan_inner_spans(size: int, window_size: int, halo: int) -> list[_Span]:
    if size <= window_size:
        return [(slice(0, window_size), slice(0, size))]
    core_size = window_size - 2 * halo
    max_window_start = round_up(size, core_size) - window_size
    spans = []
    for core_start in range(0, size, core_size):
        start = min(max(core_start - halo, 0), max_window_start)
        spans.append((slice(start, start + window_size), slice(core_start, min(core_start + core_size, size))))
    return spans


def choose_window_size(sizes: Iterable[int], halo: int, max_core_size: int, multiple: int) -> int:
    """Choose one window size for several images, so that one compiled program serves them all.

    Args:
        sizes: the length of each image along the axis, in pixels.
        halo: the margin on each side of a core.
        max_core_size: the maximum window size, excluding the halo.
        multiple: the alignment of the window size.

    Returns:
        The window size that minimizes the total number of processed pixels.
    """
    size_counts = Counter(sizes)
    max_size = min(round_up(max(size_counts), multiple), round_up(max_core_size, multiple) + 2 * halo)
    candidates = {max_size, *range(round_up(2 * halo + 1, multiple), max_size, multiple)}

    def count_pixels(window_size: int) -> int:
        return window_size * sum(
            count * (1 if size <= window_size else math.ceil((size - 2 * halo) / (window_size - 2 * halo)))
            for size, count in size_counts.items()
        )

    return min(sorted(candidates), key=count_pixels)


def read_window(read_region: Callable[[Region], np.ndarray], shape: Sequence[int], window: Region) -> np.ndarray:
    """Read a window of an image, with reflection padding beyond its edges.

    Args:
        read_region: returns the pixels of a region that lies inside the image.
        shape: the shape of the image.
        window: the region to read.

    Returns:
        An array with the shape of `window`.
    """
    if all(0 <= bounds.start < bounds.stop <= size for bounds, size in zip(window, shape, strict=True)):
        return read_region(window)
    indices = [
        reflect_indices(np.arange(bounds.start, bounds.stop), size) for bounds, size in zip(window, shape, strict=True)
    ]
    block = read_region(tuple(slice(int(index.min()), int(index.max()) + 1) for index in indices))
    for axis, (index, bounds) in enumerate(zip(indices, window, strict=True)):
        if bounds.start < 0 or bounds.stop > shape[axis]:
            block = block.take(index - index.min(), axis)
    return block


def reflect_indices(index: Any, size: Any) -> Any:
    """Map a NumPy or JAX array of indices into [0, size), as `numpy.pad` does in "reflect" mode."""
    period = 2 * size - 2 + (size == 1)
    return index.__array_namespace__().minimum(index % period, -index % period)
