"""Nikon ND2."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import nd2
import numpy as np

from resmatch_jax.data.arrays import PagedArray
from resmatch_jax.data.metadata import ChannelDisplay, ImageMetadata
from resmatch_jax.data.readers.series import Series, standardize_axes
from resmatch_jax.data.readers.units import convert_to_seconds, format_color


def read_file(path: Path) -> list[Series]:
    """Return one series per stage position."""
    with nd2.ND2File(path.absolute()) as file:
        axes, shape, dtype = "".join(file.sizes), file.shape, file.dtype
        position_metadata = [_read_metadata(file, index) for index in range(file.sizes.get("P", 1))]

    def decode_frame(frame_index: int) -> np.ndarray:
        with file:  # reopening reuses the parsed header, and closing releases the library's memory map
            return np.array(file.read_frame(frame_index), order="C")

    data = PagedArray(shape, dtype, sum(axis in "CYXS" for axis in axes), decode_frame)
    all_series = Series(data, standardize_axes(axes, unknown_letters="U")).split_positions()
    return [
        replace(series, metadata=position_metadata[index * len(position_metadata) // len(all_series)])
        for index, series in enumerate(all_series)
    ]


def _read_metadata(file: Any, position_index: int) -> ImageMetadata:
    voxel = file.voxel_size()
    # The library returns a size of exactly 1 where the file has none.
    sizes = {axis: size for axis, size in zip("XYZ", voxel, strict=True) if size != 1 or (axis == "Z" and voxel.x != 1)}
    if file.is_legacy:  # it has no per-frame metadata in this form
        return ImageMetadata(sizes)
    loop_sizes = {axis: size for axis, size in file.sizes.items() if axis not in "CYXS"}

    def read_frame_channels(**index: int) -> Any:
        frame_index = np.ravel_multi_index([index.get(axis, 0) for axis in loop_sizes], list(loop_sizes.values()))
        return file.frame_metadata(int(frame_index)).channels

    try:
        channels = read_frame_channels(P=position_index)
        timed_frames = [read_frame_channels(T=index)[0] for index in (0, loop_sizes.get("T", 1) - 1)]
    except (IndexError, KeyError):  # an aborted acquisition has no metadata for its last frames
        return ImageMetadata(sizes)
    duration = convert_to_seconds(timed_frames[1].time.relativeTimeMs - timed_frames[0].time.relativeTimeMs, "ms")
    labels = tuple(ChannelDisplay(item.channel.name, format_color(item.channel.color[:3])) for item in channels)
    return ImageMetadata(
        voxel_size=sizes,
        position=dict(zip("XYZ", channels[0].position.stagePositionUm, strict=True)),
        frame_interval=duration / max(loop_sizes.get("T", 1) - 1, 1),
        channels=labels,
        name=channels[0].position.name,
    )
