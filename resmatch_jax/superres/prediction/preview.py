"""A small PNG of the input, mean and standard deviation of one plane, collected while the blocks are written."""

import io
from typing import Any, NamedTuple

import numpy as np

from resmatch_jax.data.image import Image
from resmatch_jax.superres.prediction.postprocessing import OutputBlock

PANEL_SIZE = 320  # pixels
MAX_CHANNELS = 4
_CAPTION_HEIGHT = 18
_GAP = 4
_MIN_COLUMN_WIDTH = 190  # fits a caption
_DISPLAY_PERCENTILES = (0.1, 99.9)


class _PreviewRow(NamedTuple):
    """One view of one plane. `rows` and `columns` are indices in the result, and `panels` the pixels at them."""

    title: str
    plane: dict[str, int]
    rows: np.ndarray
    columns: np.ndarray
    panels: dict[str, np.ndarray]


class PreviewCollector:
    """Collects the middle plane of the first frame of each channel: an overview and, if it is large, its center.

    Args:
        image: the input image.
        scale: output pixels per input pixel along each axis.
    """

    def __init__(self, image: Image, scale: int) -> None:
        self._image, self._scale = image, scale
        shape = [scale * size for size in image.plane_shape]
        stride = max(max(shape) / PANEL_SIZE, 1)
        views = {"": [(stride * np.arange(round(size / stride) or 1)).astype(int) for size in shape]}
        if stride > 1:
            views[" center"] = [np.arange(size)[max(size - PANEL_SIZE, 0) // 2 :][:PANEL_SIZE] for size in shape]
        self._rows = []
        for index in range(min(image.get_size("C"), MAX_CHANNELS)):
            plane = {"T": 0, "C": index, "Z": image.get_size("Z") // 2}
            name = image.metadata.channels[index].name if image.metadata.channels else None
            title = name or (f"channel {index}" if image.get_size("C") > 1 else "input")
            for view_name, (rows, columns) in views.items():
                panels = {kind: np.zeros((len(rows), len(columns)), np.float32) for kind in ("mean", "std")}
                self._rows.append(_PreviewRow(title + view_name, plane, rows, columns, panels))

    def add_block(self, block: OutputBlock) -> None:
        """Copy the pixels of `block` that the preview shows."""
        index: dict[str, Any] = block.image_index
        for row in self._rows:
            if block.kind in row.panels and all(index.get(axis, 0) == value for axis, value in row.plane.items()):
                y, x = row.rows - index["Y"].start, row.columns - index["X"].start
                in_y, in_x = (
                    (offsets >= 0) & (offsets < size) for offsets, size in zip((y, x), block.pixels.shape, strict=True)
                )
                row.panels[block.kind][np.ix_(in_y, in_x)] = block.pixels[np.ix_(y[in_y], x[in_x])]

    def encode_png(self) -> bytes:
        """Return the preview. Each panel's caption gives the intensities that are shown as black and white."""
        from PIL import Image as PillowImage
        from PIL import ImageDraw

        column_width = max(_MIN_COLUMN_WIDTH, *(len(row.columns) for row in self._rows)) + _GAP
        canvas = PillowImage.new(
            "L", (3 * column_width - _GAP, sum(_CAPTION_HEIGHT + len(row.rows) for row in self._rows))
        )
        drawing, top = ImageDraw.Draw(canvas), 0
        for row in self._rows:
            for column, (caption, pixels) in enumerate([(row.title, self._read_input(row)), *row.panels.items()]):
                low, high = np.percentile(pixels, _DISPLAY_PERCENTILES)
                gray = np.clip(255 * (pixels - low) / (high - low or 1), 0, 255).astype(np.uint8)
                drawing.text((column * column_width + 2, top + 3), f"{caption}: {low:.5g} to {high:.5g}", fill=255)
                canvas.paste(PillowImage.fromarray(gray), (column * column_width, top + _CAPTION_HEIGHT))
            top += _CAPTION_HEIGHT + len(row.rows)
        canvas.save(buffer := io.BytesIO(), "PNG", compress_level=1)
        return buffer.getvalue()

    def _read_input(self, row: _PreviewRow) -> np.ndarray:
        """Read in bands of rows, so that memory stays a fraction of a large plane."""
        bands = np.array_split(row.rows // self._scale, min(len(row.rows), 16))
        pixels = (self._image.read(**row.plane, Y=slice(band[0], band[-1] + 1)) for band in bands)
        return np.concatenate(
            [
                strip[np.ix_(band - band[0], row.columns // self._scale)]
                for band, strip in zip(bands, pixels, strict=True)
            ]
        )
