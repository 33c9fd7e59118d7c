"""Creation of a result as single-resolution OME-Zarr 0.4, the version that both Fiji and napari read."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from resmatch_jax.data.arrays import Box
from resmatch_jax.data.headers import ImageHeader
from resmatch_jax.data.image import sort_axes
from resmatch_jax.data.readers.zarr import RECORD_KEY, ZarrArray, open_store, restore_axis_order

_CHUNK_SIZE = 512
_AXIS_TYPES = {"T": "time", "C": "channel"}


class _RangeTrackingArray(ZarrArray):
    """Records the value range of each channel, which OME-Zarr requires alongside a channel's name and color."""

    def __init__(self, store: Any, header: ImageHeader) -> None:
        super().__init__(store)
        self._channel_dim = header.axes.find("C")
        self.minima, self.maxima = (np.full(len(header.metadata.channels), value) for value in (np.inf, -np.inf))

    def write_box(self, box: Box, pixels: np.ndarray) -> None:
        super().write_box(box, pixels)
        if len(self.minima):
            channels = box[self._channel_dim] if self._channel_dim >= 0 else slice(None)
            other_dims = tuple(dim for dim in range(self.ndim) if dim != self._channel_dim)
            self.minima[channels] = np.fmin(self.minima[channels], pixels.min(other_dims))
            self.maxima[channels] = np.fmax(self.maxima[channels], pixels.max(other_dims))


@contextmanager
def allocate_array(path: Path, header: ImageHeader, dtype: np.dtype) -> Iterator[ZarrArray]:
    """Create an OME-Zarr store. Its attributes are written when the context exits.

    Args:
        path: the local directory to create.
        header: the shape, axes, metadata and provenance.
        dtype: the pixel type.

    Yields:
        The zero-filled pixels, in the axis order of `header`.
    """
    sizes = dict(zip(header.axes, header.shape, strict=True))
    if "S" in sizes:
        sizes["T"] = sizes.pop("S") * sizes.get("T", 1)
    axes = sort_axes("".join(sizes))
    array_metadata = {
        "shape": [sizes[axis] for axis in axes],
        "chunks": [min(sizes[axis], _CHUNK_SIZE) if axis in "YX" else 1 for axis in axes],
        "dtype": dtype.str,
        "fill_value": 0,
        "dimension_separator": "/",
    }
    path.mkdir()
    (path / ".zgroup").write_text(json.dumps({"zarr_format": 2}))
    store = open_store(path / "0", "zarr", spec={"metadata": array_metadata}, create=True)
    array = _RangeTrackingArray(restore_axis_order(store, header), header)
    yield array
    attributes: dict[str, Any] = {"multiscales": [_build_multiscale(header, axes)], RECORD_KEY: header.to_record()}
    if header.metadata.channels:
        attributes["omero"] = {"channels": _build_omero_channels(header, array)}
    (path / ".zattrs").write_text(json.dumps(attributes))


def _build_multiscale(header: ImageHeader, axes: str) -> dict[str, Any]:
    metadata = header.metadata
    units = dict.fromkeys(metadata.voxel_size, "micrometer") | ({"T": "second"} if metadata.frame_interval else {})
    transforms = [{"type": "scale", "scale": [metadata.get_spacing(axis) for axis in axes]}]
    if metadata.position:
        transforms.append({"type": "translation", "translation": [metadata.position.get(axis, 0.0) for axis in axes]})
    return ({"name": metadata.name} if metadata.name else {}) | {
        "version": "0.4",
        "axes": [
            {"name": axis.lower(), "type": _AXIS_TYPES.get(axis, "space")}
            | ({"unit": units[axis]} if axis in units else {})
            for axis in axes
        ],
        "datasets": [{"path": "0", "coordinateTransformations": transforms}],
    }


def _build_omero_channels(header: ImageHeader, array: _RangeTrackingArray) -> list[dict[str, Any]]:
    minima, maxima = (np.nan_to_num(values, posinf=0, neginf=0).tolist() for values in (array.minima, array.maxima))
    return [
        {
            "label": channel.name or f"Channel {index}",
            "color": channel.color or "FFFFFF",
            "active": True,
            # napari requires an increasing range
            "window": dict.fromkeys(["min", "start"], low)
            | dict.fromkeys(["max", "end"], high if high > low else low + 1),
        }
        for index, (channel, low, high) in enumerate(zip(header.metadata.channels, minima, maxima, strict=True))
    ]
