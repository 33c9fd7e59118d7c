"""The `Series` type that every reader returns."""

import math
import re
from dataclasses import dataclass, field, replace

import numpy as np

from resmatch_jax.data.arrays import ArrayView
from resmatch_jax.data.image import CANONICAL_AXES, ArrayLike
from resmatch_jax.data.metadata import ChannelDisplay, ImageMetadata
from resmatch_jax.data.readers.units import MICROMETERS_PER_INCH

UNKNOWN_AXIS = "?"
SPLIT_AXIS = "P"
RGB_CHANNELS = tuple(ChannelDisplay(color=color) for color in ("FF0000", "00FF00", "0000FF"))

# Resolutions of screens and printers, and placeholders such as 1 per inch, are not a microscope's pixel size.
_PRINTER_DPI = (120, 144, 150, 180, 200, 220, 240, 300, 400, 600, 1200)
_MAX_PIXEL_SIZE = 250.0  # µm; 72, 96 and 100 dpi exceed it


@dataclass(frozen=True)
class Series:
    """An image as its file describes it.

    Attributes:
        data: the pixels, in stored axis order.
        axes: letters of STCZYX, `UNKNOWN_AXIS` for an axis that the file does not name, and `SPLIT_AXIS` for an axis
            of separate images (positions, scenes or tiles).
        metadata: the header's values. It is passed through `sanitize_metadata`, so a missing number may be NaN.
    """

    data: ArrayLike
    axes: str
    metadata: ImageMetadata = field(default_factory=ImageMetadata)

    def __post_init__(self) -> None:
        object.__setattr__(self, "metadata", sanitize_metadata(self.metadata))

    def split_positions(self) -> list["Series"]:
        """Return one series per index along the `SPLIT_AXIS` axes."""
        split_dims = [i for i, axis in enumerate(self.axes) if axis == SPLIT_AXIS]
        if not split_dims:
            return [self]
        shape = [length for i, length in enumerate(self.data.shape) if i not in split_dims]
        axes = self.axes.replace(SPLIT_AXIS, "")
        return [
            Series(ArrayView(self.data, shape, dict(zip(split_dims, index, strict=True))), axes, self.metadata)
            for index in np.ndindex(*(self.data.shape[i] for i in split_dims))
        ]

    def squeeze(self) -> "Series":
        """Return the series without its axes of length 1, other than Y and X."""
        sizes = [(axis, n) for axis, n in zip(self.axes, self.data.shape, strict=True) if n > 1 or axis in "YX"]
        return Series(ArrayView(self.data, [n for _, n in sizes]), "".join(axis for axis, _ in sizes), self.metadata)


def sanitize_metadata(metadata: ImageMetadata) -> ImageMetadata:
    """Return `metadata` without missing or placeholder values, and with the magnitude of a negative step."""
    voxel_size = {axis: abs(float(size)) for axis, size in metadata.voxel_size.items() if 0 < abs(size) < math.inf}
    if any(_is_display_resolution(voxel_size[axis]) for axis in "YX" if axis in voxel_size):
        voxel_size = {}
    position = {
        axis: float(value)
        for axis, value in metadata.position.items()
        if 0 < abs(value) < math.inf and (axis in voxel_size or axis in metadata.zoom)
    }
    interval = abs(float(metadata.frame_interval or 0))
    return replace(
        metadata,
        voxel_size=voxel_size,
        position=position,
        frame_interval=interval if 0 < interval < math.inf else None,
        channels=tuple(replace(channel, name=_sanitize_label(channel.name)) for channel in metadata.channels),
        name=_sanitize_label(metadata.name),
    )


def standardize_axes(letters: str, unknown_letters: str = "") -> str:
    """Convert a reader library's axis letters to those of `Series.axes`.

    Args:
        letters: the library's letters. Color samples (S) become channels, and other unsupported axes are split.
        unknown_letters: the library's letters for an unnamed axis.

    Returns:
        One letter per letter of `letters`.
    """
    sample_axis = SPLIT_AXIS if "C" in letters else "C"
    names = {axis: axis for axis in CANONICAL_AXES} | {"S": sample_axis} | dict.fromkeys(unknown_letters, UNKNOWN_AXIS)
    return "".join(names.get(letter, SPLIT_AXIS) for letter in letters)


def _sanitize_label(label: str | None) -> str | None:
    """Remove control characters and surrogates, which XML cannot represent."""
    return re.sub("[\x00-\x1f\ud800-\udfff]", "", "" if label is None else str(label)) or None


def _is_display_resolution(pixel_size: float) -> bool:
    dpi = MICROMETERS_PER_INCH / pixel_size
    return pixel_size > _MAX_PIXEL_SIZE or any(math.isclose(dpi, known, rel_tol=2e-4) for known in _PRINTER_DPI)
