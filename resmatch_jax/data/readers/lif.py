"""Leica LIF."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import liffile
import numpy as np
from PIL import ImageColor

from resmatch_jax.data.arrays import PagedArray, validate_file_size
from resmatch_jax.data.image import make_corrupt_file_error, validate_shape
from resmatch_jax.data.metadata import ChannelDisplay, ImageMetadata
from resmatch_jax.data.readers.handles import get_cached_handle
from resmatch_jax.data.readers.series import SPLIT_AXIS, Series, standardize_axes
from resmatch_jax.data.readers.units import convert_to_micrometers, format_color
from resmatch_jax.errors import UserError

# Leica names lookup tables after colors. These two have full intensity, unlike the CSS colors of the same names.
_CSS_COLOR_NAMES = {"green": "lime", "gray": "white"}


def read_file(path: Path) -> list[Series]:
    """Return one series per image of the project."""
    opener = functools.partial(liffile.LifFile, path.absolute())
    with opener() as file:
        return [_open_series(path, opener, index, image) for index, image in enumerate(file.images)]


def _open_series(path: Path, opener: Callable, image_index: int, image: Any) -> Series:
    dims = list(image.dims)
    dim_by_axis = {axis: axis for axis in "ZYX"}
    if "Y" not in dims and "Z" in dims:  # the rows of an xz scan are depths, which Fiji also shows as Y
        dims[dims.index("Z")] = "Y"
        dim_by_axis = {"Y": "Z", "X": "X"}
    if image.is_flim or not {"Y", "X"} <= set(dims):
        raise UserError(
            f"{path} contains {image.name!r}, a line scan or lifetime data with axes {image.dims}, which is not "
            "supported. Export the other images as TIFF."
        )
    # Wavelengths (λ, Λ) are channels. A second channel axis (C0) indexes separate images.
    spectral_dims = {} if "C" in dims else {"λ": "C"} if "λ" in dims else {"Λ": "C"}
    axes = standardize_axes("".join(spectral_dims.get(dim, dim) if len(dim) == 1 else SPLIT_AXIS for dim in dims))
    validate_shape(image.shape, axes, str(path))
    block = image.memory_block
    if block.size < image.nbytes:
        raise make_corrupt_file_error(path, f"{image.name!r} has {block.size:,} of its {image.nbytes:,} bytes")
    validate_file_size(path, block.offset + block.size)
    outer_sizes = {dim: image.sizes[dim] for dim in image.dims if dim not in image.frames.frame_dims}

    def decode_frame(frame_index: int) -> np.ndarray:
        index = map(int, np.unravel_index(frame_index, tuple(outer_sizes.values())))
        return get_cached_handle(opener).images[image_index].frame(**dict(zip(outer_sizes, index, strict=True)))

    data = PagedArray(image.shape, image.dtype, len(dims) - len(outer_sizes), decode_frame)
    return Series(data, axes, _read_metadata(image, dim_by_axis))


def _read_metadata(image: Any, dim_by_axis: Mapping[str, str]) -> ImageMetadata:
    coords = image.coords
    spatial_coords = {axis: coords[dim] for axis, dim in dim_by_axis.items() if dim in coords}
    descriptions = image.xml_element.findall("./Data/Image/ImageDescription/Channels/ChannelDescription")
    names = list(map(str, coords.get("C", ())))
    return ImageMetadata(
        voxel_size={
            axis: convert_to_micrometers(values[1] - values[0], "m") for axis, values in spatial_coords.items()
        },
        position={axis: round(convert_to_micrometers(values[0], "m"), 6) for axis, values in spatial_coords.items()},
        frame_interval=coords["T"][1] - coords["T"][0] if "T" in coords else None,
        channels=tuple(
            ChannelDisplay(names[index] if index < len(names) else None, _parse_color(item.get("LUTName", "").lower()))
            for index, item in enumerate(descriptions)
        ),
        name=image.path,
    )


def _parse_color(lut_name: str) -> str | None:
    css_name = _CSS_COLOR_NAMES.get(lut_name, lut_name)
    return format_color(ImageColor.getrgb(css_name)) if css_name in ImageColor.colormap else None
