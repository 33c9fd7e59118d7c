"""The image description of ImageJ, and its extension by SCIFIO, which Fiji's "Export > Image" writes."""

import logging
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from resmatch_jax.data.arrays import Box, LazyArray
from resmatch_jax.data.image import ArrayLike
from resmatch_jax.data.metadata import ChannelDisplay, ImageMetadata
from resmatch_jax.data.readers.series import SPLIT_AXIS, UNKNOWN_AXIS, sanitize_metadata
from resmatch_jax.data.readers.units import convert_to_micrometers, convert_to_seconds, format_color

logger = logging.getLogger(__name__)

_RESOLUTION_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "um"}
_SCIFIO_AXES = {"X": "X", "Y": "Y", "Z": "Z", "Channel": "C", "Time": "T", "Unknown": UNKNOWN_AXIS}
_MAX_POLYNOMIAL_FUNCTION = 3  # ImageJ's calibration functions 0 to 3 are the polynomials of degree 1 to 4


class ScifioAxis(NamedTuple):
    """One axis of a SCIFIO description. `scale` is the step between samples, in `unit`."""

    letter: str
    length: int
    scale: str | None
    unit: str | None


class CalibratedArray(LazyArray):
    """Stored integers that are converted to float32 by a polynomial, with `coefficients` in ascending degree."""

    def __init__(self, stored: ArrayLike, coefficients: list[float]) -> None:
        super().__init__(stored.shape, np.float32)
        self._stored, self._coefficients = stored, coefficients

    def read_box(self, box: Box) -> np.ndarray:
        return np.polyval(self._coefficients[::-1], np.asarray(self._stored[box], float)).astype(np.float32)


def read_imagej_metadata(description: Mapping[str, Any], page: Any) -> ImageMetadata:
    """Read an ImageJ description together with the resolution tags.

    Args:
        description: the parsed description. If it is empty, only the tags are read.
        page: the first `tifffile.TiffPage` of the series.

    Returns:
        The metadata, where a missing number may be NaN.
    """
    voxel_size = _read_voxel_size(description, page)
    frame_interval = convert_to_seconds(description.get("finterval"), description.get("tunit", "s"))
    for axis in parse_scifio_axes(description):
        if axis.letter == "T" and (seconds := convert_to_seconds(axis.scale, axis.unit)) > 0:
            frame_interval = seconds
        elif axis.letter in "ZYX" and abs(size := convert_to_micrometers(axis.scale, axis.unit)) > 0:
            voxel_size[axis.letter] = abs(size)
    # ImageJ's origin is in pixels: x = (column - xorigin) * pixel width.
    position = {
        axis: -convert_to_micrometers(description.get(f"{axis.lower()}origin"), "um") * size
        for axis, size in voxel_size.items()
    }
    unit = description.get("vunit")
    has_unit = unit not in (None, "", "Gray Value") and ("cf" not in description or _read_coefficients(description))
    channels = _read_channels(description, page)
    return ImageMetadata(voxel_size, position, frame_interval, channels, str(unit) if has_unit else None)


def parse_scifio_axes(description: Mapping[str, Any]) -> list[ScifioAxis]:
    """Return the axes of a SCIFIO description in C order, or an empty list for any other description."""
    if not {"SCIFIO", "axes", "lengths"} <= description.keys():
        return []
    names, lengths, scales, units = (
        dict(enumerate(str(description.get(key, "")).split(","))) for key in ("axes", "lengths", "scales", "units")
    )
    return [
        ScifioAxis(_SCIFIO_AXES.get(name, SPLIT_AXIS), int(lengths[i]), scales.get(i), units.get(i))
        for i, name in reversed(names.items())
    ]


def apply_intensity_calibration(data: ArrayLike, description: Mapping[str, Any], source: object) -> ArrayLike:
    """Return the values that ImageJ shows for `data`. ImageJ stores signed 16-bit images with such a calibration."""
    if "cf" not in description or data.dtype.kind != "u":
        return data
    if coefficients := _read_coefficients(description):
        return CalibratedArray(data, coefficients)
    logger.warning(
        f"{source} has an ImageJ intensity calibration that is not a polynomial, so its raw values are used. "
        "To use the calibrated values, convert it with Image > Type > 32-bit in Fiji."
    )
    return data


def _read_coefficients(description: Mapping[str, Any]) -> list[float]:
    function = description["cf"]
    if function not in range(_MAX_POLYNOMIAL_FUNCTION + 1):
        return []
    return [float(description.get(f"c{degree}", 0)) for degree in range(int(function) + 2)]


def _read_voxel_size(description: Mapping[str, Any], page: Any) -> dict[str, float]:
    tag_unit = _RESOLUTION_UNITS.get(page.resolutionunit)
    unit = description.get("unit", tag_unit)
    z_step = convert_to_micrometers(description.get("spacing"), description.get("zunit", unit))
    # As in ImageJ, a ResolutionUnit of cm overrides the description: Bio-Formats, SCIFIO and Micro-Manager write both.
    unit_candidates = [("cm", "cm")] if tag_unit == "cm" else []
    for y_unit, x_unit in [*unit_candidates, (description.get("yunit", unit), unit)]:
        sizes = {"Z": z_step}
        for axis, axis_unit in ("Y", y_unit), ("X", x_unit):
            pixel_count, length = page.tags.valueof(f"{axis}Resolution", (0, 0))
            sizes[axis] = convert_to_micrometers(length / pixel_count, axis_unit) if pixel_count else math.nan
        if voxel_size := sanitize_metadata(ImageMetadata(sizes)).voxel_size:
            return dict(voxel_size)
    return {}


def _read_channels(description: Mapping[str, Any], page: Any) -> tuple[ChannelDisplay, ...]:
    channel_count = description.get("channels", 1)
    if not isinstance(channel_count, int) or not 0 < channel_count <= description.get("images", 1):
        return ()
    # Labels belong to planes. They name the channels only if they repeat with them.
    labels = [str(label).partition("\n")[0] for label in description.get("Labels", ())]
    is_periodic = labels == labels[:channel_count] * (len(labels) // channel_count)
    names = dict(enumerate(labels[:channel_count] if is_periodic else ()))
    luts = description.get("LUTs") or ([] if page.colormap is None else [page.colormap >> 8])
    colors = dict(enumerate(format_color(lut[:, -1]) for lut in luts))
    return tuple(ChannelDisplay(names.get(index) or None, colors.get(index)) for index in range(channel_count))
