"""Zeiss CZI. Each scene is one image, and the tiles of a mosaic are stitched at their stored positions."""

import collections
import re
from pathlib import Path
from typing import Any

import czifile
import numpy as np

from resmatch_jax.data.arrays import PagedArray, validate_file_size
from resmatch_jax.data.metadata import ChannelDisplay, ImageMetadata
from resmatch_jax.data.readers.series import RGB_CHANNELS, Series, standardize_axes
from resmatch_jax.data.readers.units import convert_to_micrometers

_OUTER_DIMS = "BVIRHTCZ"


def read_file(path: Path) -> list[Series]:
    """Return one series per scene."""
    with czifile.CziFile(path, squeeze=False) as file:
        header = file.header
        validate_file_size(path, max(header.directory_position, header.metadata_position) + 1)
        last_subblock: Any = max(file.subblock_directory, key=lambda entry: entry.file_position).read_segment_data(file)
        validate_file_size(path, last_subblock.data_offset + last_subblock.data_size)
        return [
            _open_scene(path.absolute(), scene, _read_metadata(file, index, scene))
            for index, scene in file.scenes.items()
        ]


def _open_scene(path: Path, scene: Any, metadata: ImageMetadata) -> Series:
    sizes, starts = scene.sizes, dict(zip(scene.dims, scene.start, strict=True))
    outer_dims = [dim for dim in _OUTER_DIMS if sizes.get(dim, 1) > 1]
    page_dims = "YXS" if sizes["S"] > 1 else "YX"
    outer_shape, page_shape = [sizes[dim] for dim in outer_dims], [sizes[dim] for dim in page_dims]
    # Selecting a plane through czifile scans every subblock, which is quadratic over a long series.
    subblocks = collections.defaultdict(list)
    for entry in scene.directory_entries:
        entry_starts = dict(zip(entry.dims, entry.start, strict=True))
        subblocks[tuple(entry_starts.get(dim, 0) - starts[dim] for dim in outer_dims)].append(entry)
    bounding_box, pixel_type = scene.bbox, scene.pixeltype

    def decode_plane(page_index: int) -> np.ndarray:
        entries = subblocks.get(tuple(map(int, np.unravel_index(page_index, outer_shape))))
        if not entries:  # the plane was not acquired
            return np.zeros(page_shape, pixel_type.dtype)
        with czifile.CziFile(path) as file:
            return czifile.CziImage(file, tuple(entries), roi=bounding_box, pixeltype=pixel_type).asarray(maxworkers=1)

    data = PagedArray([*outer_shape, *page_shape], pixel_type.dtype, len(page_dims), decode_plane)
    return Series(data, standardize_axes("".join(outer_dims) + page_dims), metadata)


def _read_metadata(file: Any, scene_index: int, scene: Any) -> ImageMetadata:
    scales, offsets = scene.coord_scales, scene.coord_offsets
    channels = tuple(
        ChannelDisplay(None if re.fullmatch(r"Channel:\d+", name) else name, item.get("Color", "")[-6:].upper() or None)
        for name, item in scene.channels.items()
    )
    frame_interval = scales.get("T")
    if not frame_interval and scene.sizes.get("T", 1) > 1 and file.timestamps is not None and len(file.timestamps) > 1:
        frame_interval = float(np.median(np.diff(file.timestamps)))
    names = []
    if file.xml_element is not None:  # the name of a scene's shape is its well
        paths = [f".//Scenes/Scene[@Index='{scene_index}']{child}" for child in ("/Shape", "")]
        names = [element.get("Name") for path in paths for element in file.xml_element.iterfind(path)]
    return ImageMetadata(
        voxel_size={axis: convert_to_micrometers(scales.get(axis), "m") for axis in "ZYX"},
        position={axis: convert_to_micrometers(offsets.get(axis), "m") for axis in "ZYX"},
        frame_interval=frame_interval,
        channels=RGB_CHANNELS if scene.sizes["S"] > 1 and len(channels) < 2 else channels,
        name=" ".join(dict.fromkeys(filter(None, names))) or None,
    )
