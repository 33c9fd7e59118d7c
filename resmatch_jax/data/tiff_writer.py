"""Creation of a TIFF result whose pixels are then written in place."""

import errno
import json
import math
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from resmatch_jax.data.arrays import RawArray
from resmatch_jax.data.headers import ImageHeader
from resmatch_jax.data.metadata import ImageMetadata
from resmatch_jax.data.readers.tiff import RECORD_PREFIX

MAX_CLASSIC_TIFF_BYTES = 2**32 - 2**25  # with tifffile's margin for the headers
_HEADER_BYTES_PER_PLANE = 256
_IMAGEJ_DTYPES = ("uint8", "uint16", "float32")
_COLOR_MAP_TAG = 320
_WHITE = "FFFFFF"


@contextmanager
def allocate_array(path: Path, header: ImageHeader, dtype: np.dtype) -> Iterator[RawArray]:
    """Create an ImageJ hyperstack if that format can represent the image, else OME-TIFF, else tifffile's own format.

    Args:
        path: the local file to create.
        header: the shape, axes, metadata and provenance.
        dtype: the pixel type.

    Yields:
        The zero-filled pixels.
    """
    byte_count = math.prod(header.shape) * dtype.itemsize
    if (free_bytes := shutil.disk_usage(path.parent).free) < byte_count:
        raise OSError(errno.ENOSPC, f"it needs {byte_count / 1e6:,.1f} MB, and {free_bytes / 1e6:,.1f} MB are free")
    sizes = header.get_display_sizes()
    axes, shape = "".join(sizes), tuple(sizes.values())
    is_interleaved = axes.endswith("YXC")
    plane_count = math.prod(shape[: -2 - is_interleaved])
    is_reshaped = shape != header.shape
    is_imagej = (
        axes == "".join(axis for axis in "TZCYX" if axis in axes)
        and dtype.name in _IMAGEJ_DTYPES
        and byte_count + plane_count * _HEADER_BYTES_PER_PLANE <= MAX_CLASSIC_TIFF_BYTES
        and (axes == "YX" or not is_reshaped)
    )

    # tifffile prefers its JSON description, which alone preserves every axis. Of two descriptions, ImageJ reads the
    # last and Bio-Formats the first, so only OME can describe the axes of a reshaped stack to both.
    json_description = json.dumps({"shape": header.shape, "axes": header.axes.replace("S", "Q")})  # its S is color
    extra_descriptions = [json_description] if is_reshaped else []
    if is_imagej:
        descriptions = [*extra_descriptions, _format_imagej_description(shape, axes, header.metadata)]
    elif axes.endswith("YX") or is_interleaved:
        descriptions = [_format_ome_description(shape, axes, header, dtype), *extra_descriptions]
    else:
        descriptions = [json_description]

    y, x = header.metadata.voxel_size.get("Y"), header.metadata.voxel_size.get("X")
    micrometers_per_unit, unit = (1.0, "NONE") if is_imagej else (1e4, "CENTIMETER")
    # Fiji opens a BigTIFF with Bio-Formats, which reads OME-XML, but opens a classic TIFF itself, as a flat stack.
    with tifffile.TiffWriter(path, bigtiff=not is_imagej, byteorder="<") as writer:
        offset, _ = writer.write(  # type: ignore[misc]
            shape=shape,
            dtype=dtype,
            photometric="minisblack",
            planarconfig="contig" if is_interleaved else None,
            resolution=(micrometers_per_unit / x, micrometers_per_unit / y) if x and y else None,
            resolutionunit=unit if x and y else None,
            description=descriptions[0],
            software=RECORD_PREFIX + json.dumps(header.to_record()),
            metadata={} if descriptions[1:] else None,  # {} reserves a tag for the second description
            extratags=_build_imagej_tags(header, plane_count) if is_imagej else (),
            returnoffset=True,
        )
        if descriptions[1:]:
            writer.overwrite_description(descriptions[1])
    yield RawArray(path, offset, header.shape, dtype.newbyteorder("<"))


def _format_imagej_description(shape: tuple[int, ...], axes: str, metadata: ImageMetadata) -> str:
    voxel_size = metadata.voxel_size
    entries: dict[str, Any] = {
        "unit": "um" if "X" in voxel_size else None,
        "zunit": "um" if "Z" in voxel_size and "X" not in voxel_size else None,
        "spacing": voxel_size.get("Z"),
        "finterval": metadata.frame_interval,
        "vunit": metadata.intensity_unit,
    }
    for axis, size in voxel_size.items():
        # ImageJ measures X and Y from the corner of the first pixel, which resampling moves relative to its center.
        corner_shift = 0 if axis == "Z" else (1 - metadata.zoom.get(axis, 1)) / 2
        entries[f"{axis.lower()}origin"] = round(corner_shift - metadata.position.get(axis, 0) / size, 9)
    return tifffile.imagej_description(shape, axes=axes, **{key: value for key, value in entries.items() if value})


def _build_imagej_tags(header: ImageHeader, plane_count: int) -> list[Any]:
    channels = header.get_display_channels()
    entries: dict[str, Any] = {"Info": f"Name = {header.metadata.name}"} if header.metadata.name else {}
    if any(channel.name for channel in channels):
        entries["Labels"] = [channel.name or "" for channel in channels] * (plane_count // len(channels))
    if any(channel.color for channel in channels):
        colors = [list(bytes.fromhex(channel.color or _WHITE)) for channel in channels]
        entries["LUTs"] = [(np.outer(color, np.arange(256)) // 255).astype(np.uint8) for color in colors]
    tags: list[Any] = list(tifffile.imagej_metadata_tag(entries, "<"))
    if len(channels) == 1 and channels[0].color not in (None, _WHITE):  # ImageJ applies LUTs only to several channels
        tags.append((_COLOR_MAP_TAG, "H", 768, (entries["LUTs"][0].ravel().astype(int) * 257).tolist(), True))
    return tags


def _format_ome_description(shape: tuple[int, ...], axes: str, header: ImageHeader, dtype: np.dtype) -> str:
    metadata, is_interleaved = header.metadata, axes.endswith("C")
    height, width = shape[axes.index("Y")], shape[axes.index("X")]
    stored_shape = (math.prod(shape[: axes.index("Y")]), 1, 1, height, width, shape[-1] if is_interleaved else 1)
    entries: dict[str, Any] = {f"PhysicalSize{axis}": size for axis, size in metadata.voxel_size.items()}
    entries |= {"Name": metadata.name, "TimeIncrement": metadata.frame_interval}
    entries["Channel"] = [
        ({"Name": channel.name} if channel.name else {})
        | ({"Color": int.from_bytes(bytes.fromhex(channel.color + "FF"), signed=True)} if channel.color else {})
        for channel in (() if is_interleaved else header.get_display_channels())  # interleaved samples are one Channel
    ]
    document = tifffile.OmeXml()
    ome_axes = axes.replace("YXC", "YXS")
    document.addimage(
        dtype, shape, stored_shape, axes=ome_axes, **{key: value for key, value in entries.items() if value}
    )
    xml = document.tostring(declaration=True)
    # tifffile can write a Plane element only for every plane. The first one is sufficient for the position.
    if position := "".join(
        f' Position{axis}="{value}" Position{axis}Unit="µm"'
        for axis, value in metadata.position.items()
        if axis in metadata.voxel_size
    ):
        xml = xml.replace("</Pixels>", f'<Plane TheC="0" TheZ="0" TheT="0"{position}/></Pixels>')
    return xml.encode("ascii", "xmlcharrefreplace").decode()  # TIFF strings are ASCII
