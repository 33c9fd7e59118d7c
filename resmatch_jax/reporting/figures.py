"""Image figures. They bypass pyplot, so they need no display and keep no global state."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from resmatch_jax.preprocessing.intensity import compute_block_means

_DETAIL_SIZE = 192
_MAX_DISPLAY_SIZE = 1024


@dataclass(frozen=True)
class Panel:
    """One image of a grid.

    Attributes:
        title: the text above the image.
        pixels: an (h, w) array. The panels of a grid may differ in resolution.
        range_reference: the image whose percentiles set the display range, by default `pixels`.
        is_heatmap: whether to display a magnitude, from 0 and with a color bar.
        overlay_mask: a boolean array with the shape of `pixels`, which is displayed in red.
    """

    title: str
    pixels: np.ndarray
    range_reference: np.ndarray | None = None
    is_heatmap: bool = False
    overlay_mask: np.ndarray | None = None

    def compute_display_range(self) -> tuple[float, float]:
        """Return the intensities at the two ends of the color map."""
        reference = self.pixels if self.range_reference is None else self.range_reference
        stride = -(-min(reference.shape) // _MAX_DISPLAY_SIZE)
        low, high = np.percentile(reference[::stride, ::stride], [0.1, 99.9])
        return 0.0 if self.is_heatmap else float(low), float(high)


class _Figure(Figure):
    """A figure that a notebook displays, although pyplot does not manage it."""

    def _repr_png_(self) -> bytes:
        return encode_png(self)


def plot_image_grid(
    panels: Sequence[Panel],
    detail_source: np.ndarray | None = None,
    pixel_size: float | None = None,
    column_count: int = 8,
) -> Figure:
    """Plot images of one field of view side by side, each above an enlarged detail.

    Args:
        panels: the images.
        detail_source: an (h, w) image whose region of highest contrast is enlarged. Without it, or if it is smaller
            than 288 pixels, there are no details.
        pixel_size: the pixel size of `detail_source` in µm. If given, scale bars are drawn.
        column_count: the maximum number of panels per row.

    Returns:
        The figure.
    """
    height, width = (panels[0].pixels if detail_source is None else detail_source).shape
    views = [(0, 0, height, width)]
    if detail_source is not None and min(height, width) >= 1.5 * _DETAIL_SIZE:
        views.append((*find_max_contrast_crop(detail_source, _DETAIL_SIZE), _DETAIL_SIZE, _DETAIL_SIZE))
    ratios = [float(np.clip(height / width, 0.3, 2)), 1.0][: len(views)]
    row_count, column_count = -(-len(panels) // column_count), min(len(panels), column_count)
    figure = _Figure((3.2 * column_count + 0.6, row_count * (3.2 * sum(ratios) + 0.3)), layout="constrained")
    grid = figure.subplots(row_count * len(views), column_count, squeeze=False, height_ratios=ratios * row_count)
    for axes in grid.flat:
        axes.set_axis_off()
    for column, panel in zip(np.hstack(np.split(grid, row_count)).T, panels, strict=False):
        low, high = panel.compute_display_range()
        for axes, view in zip(column, views, strict=True):
            top, left, rows, columns = view
            extent = (left, left + columns, top + rows, top)
            crop = _extract_view(panel.pixels, view, height)
            artist = axes.imshow(crop, "magma" if panel.is_heatmap else "gray", vmin=low, vmax=high, extent=extent)
            if panel.overlay_mask is not None:
                axes.imshow(_extract_view(panel.overlay_mask, view, height)[..., None] * [1, 0, 0, 0.6], extent=extent)
        column[0].set_title(panel.title, parse_math=False)
        if panel.is_heatmap:
            figure.colorbar(artist, ax=list(column), shrink=0.6, aspect=30, pad=0.02)
    for top, left, rows, columns in views[1:]:
        x, y = left + columns * np.array([0, 1, 1, 0, 0]), top + rows * np.array([0, 0, 1, 1, 0])
        grid[0, 0].plot(x, y, color="gold", linewidth=1, scalex=False, scaley=False)
    for axes, view in zip(grid[:, 0], views, strict=False) if pixel_size else ():
        _draw_scale_bar(axes, view[3], pixel_size or 0)
    return figure


def _extract_view(pixels: np.ndarray, view: tuple[int, int, int, int], reference_height: int) -> np.ndarray:
    top, left, rows, columns = (size * len(pixels) // reference_height for size in view)
    block_size = -(-max(rows, columns) // _MAX_DISPLAY_SIZE)
    return compute_block_means(pixels[top : top + rows, left : left + columns], block_size)


def find_max_contrast_crop(plane: np.ndarray, crop_size: int) -> tuple[int, int]:
    """Return the (row, column) origin of the `crop_size`² region of `plane` with the highest local contrast."""
    stride = crop_size // 2
    contrast = compute_block_means(np.sqrt(np.abs(plane - np.roll(plane, (3, 3), (0, 1)))), stride)
    windows = contrast[:-1, :-1] + contrast[1:, :-1] + contrast[:-1, 1:] + contrast[1:, 1:]
    row, column = np.unravel_index(windows.argmax(), windows.shape)
    return int(row) * stride, int(column) * stride


def _draw_scale_bar(axes: Axes, width: int, pixel_size: float) -> None:
    quarter = width * pixel_size / 4
    decade = 10 ** np.floor(np.log10(quarter))
    length = max(step * decade for step in (1, 2, 5) if step * decade <= quarter * 1.001)
    axes.plot([0.04, 0.04 + length / (4 * quarter)], [0.04, 0.04], "w", linewidth=3, transform=axes.transAxes)
    axes.text(0.04, 0.06, f"{length:g} µm", color="w", transform=axes.transAxes)


def encode_png(figure: Figure, dpi: int = 110) -> bytes:
    """Render `figure` as a PNG file's content."""
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=dpi, pil_kwargs={"compress_level": 3})
    return content.getvalue()
