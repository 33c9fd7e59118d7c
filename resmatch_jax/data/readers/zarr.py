"""OME-Zarr 0.1 to 0.6 at full resolution (an image, a bioformats2raw collection or a plate), and plain Zarr arrays."""

import functools
import json
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorstore as ts

from resmatch_jax.data.arrays import CACHE_BYTES, Box, LazyArray
from resmatch_jax.data.headers import ImageHeader
from resmatch_jax.data.image import MAX_PLANE_PIXELS, make_corrupt_file_error, sort_axes, validate_shape
from resmatch_jax.data.metadata import ChannelDisplay, ImageMetadata
from resmatch_jax.data.readers.series import SPLIT_AXIS, UNKNOWN_AXIS, Series, standardize_axes
from resmatch_jax.data.readers.units import convert_to_micrometers, convert_to_seconds
from resmatch_jax.errors import UserError
from resmatch_jax.storage.paths import get_natural_sort_key

RECORD_KEY = "resmatch"  # the attribute that contains the record of a result

_AXIS_TYPES = {"time": "T", "channel": "C"}


class ZarrArray(LazyArray):
    """A readable and writable array backed by the TensorStore `store`."""

    def __init__(self, store: Any) -> None:
        super().__init__(store.shape, store.dtype.numpy_dtype)
        self._store = store

    def read_box(self, box: Box) -> np.ndarray:
        return self._store[box].read().result()

    def write_box(self, box: Box, pixels: np.ndarray) -> None:
        try:
            self._store[box].write(pixels).result()
        except ValueError as error:  # TensorStore raises this type for I/O errors
            raise OSError(str(error).partition(" [")[0]) from error


def read_file(path: Path) -> list[Series]:
    """Return every image in the store, in natural order."""
    return list(_iterate_images(path, ()))


def read_header(path: Path) -> ImageHeader | None:
    """Return the header that this package wrote to the store `path`, or None if it has none."""
    record = _read_attributes(path).get(RECORD_KEY)
    return ImageHeader.from_record(record) if record else None


def restore_axis_order(store: Any, header: ImageHeader) -> Any:
    """Return a view of a result's `store` in the axes of `header`. OME-Zarr requires TCZYX, with samples along T."""
    shape, axes = header.shape, header.axes
    if "S" in axes and "T" in axes:
        frame_count = shape[axes.index("T")]
        samples = [store[i * frame_count : (i + 1) * frame_count].translate_to[0] for i in range(shape[0])]
        store = ts.stack(samples, axis=0)
    return store.transpose([sort_axes(axes).index(axis) for axis in axes])


def open_store(directory: Path, driver: str, **options: Any) -> Any:
    """Open the local array in `directory` with the TensorStore `driver`. `options` are passed to `tensorstore.open`."""
    spec = {
        "driver": driver,
        "kvstore": {"driver": "file", "path": f"{directory.resolve().as_posix()}/"},  # TensorStore rejects ".."
        "recheck_cached_data": "open",
    }
    return ts.open(spec | options.pop("spec", {}), context=_get_context(), **options).result()


@functools.cache
def _get_context() -> Any:
    return ts.Context({"cache_pool": {"total_bytes_limit": CACHE_BYTES // 2}, "file_io_sync": False})


def _read_attributes(group: Path) -> dict[str, Any]:
    """Read a group's attributes, with the OME keys at the top level for both versions of Zarr."""
    if (group / "zarr.json").exists():
        attributes = json.loads((group / "zarr.json").read_bytes()).get("attributes", {})
    else:
        attributes = json.loads((group / ".zattrs").read_bytes()) if (group / ".zattrs").exists() else {}
    return attributes | attributes.get("ome", {})


def _iterate_images(group: Path, relative_path: tuple[str, ...], is_plate: bool = False) -> Iterator[Series]:
    attributes = _read_attributes(group)
    if "multiscales" in attributes:  # the groups below an image are its pyramid and its labels
        if is_plate and len(relative_path) == 3:
            name = "{}{} {}".format(*relative_path)  # row, column and field
        else:
            name = attributes["multiscales"][0].get("name", "").strip("/") or " ".join(relative_path)
        yield _open_image(group, attributes, name or None)
    elif (store := _open_array(group)) is not None:
        yield Series(ZarrArray(store), UNKNOWN_AXIS * store.ndim, ImageMetadata(name=" ".join(relative_path) or None))
    else:
        for child in sorted(group.iterdir(), key=get_natural_sort_key):
            if child.is_dir() and not child.is_symlink():
                yield from _iterate_images(child, (*relative_path, child.name), is_plate or "plate" in attributes)


def _open_image(group: Path, attributes: dict[str, Any], name: str | None) -> Series:
    multiscale = attributes["multiscales"][0]
    version = str(attributes.get("version") or multiscale.get("version") or "0.4")
    if not re.match(r"0\.[1-6](?!\d)", version):
        raise UserError(
            f"{group} is OME-Zarr {version}, an unsupported version. Convert it to version 0.4, 0.5 or 0.6."
        )
    dataset = multiscale["datasets"][0]
    store = _open_array(group / dataset["path"])
    if store is None:
        raise make_corrupt_file_error(group, f"the array {dataset['path']} is missing")
    if header := read_header(group):
        return Series(ZarrArray(restore_axis_order(store, header)), header.axes, header.metadata)
    transforms = dataset.get("coordinateTransformations", [])
    if systems := multiscale.get("coordinateSystems"):  # from 0.6, a dataset maps to one of several named systems
        output = transforms[0].get("output") if transforms else None
        system_name = output.get("name") if isinstance(output, dict) else output
        axis_specs = next((system for system in systems if system.get("name") == system_name), systems[0])["axes"]
    else:
        axis_specs = [axis if isinstance(axis, dict) else {"name": axis} for axis in multiscale.get("axes", "tczyx")]
        transforms = transforms + multiscale.get("coordinateTransformations", [])
    letters = [_AXIS_TYPES.get(axis.get("type", ""), axis["name"].upper()) for axis in axis_specs]
    axes = standardize_axes("".join(letter if letter in list("TCZYX") else SPLIT_AXIS for letter in letters))
    validate_shape(store.shape, axes, str(group))
    units = [axis.get("unit") for axis in axis_specs] if transforms else [None] * len(axes)
    return Series(ZarrArray(store), axes, _parse_metadata(axes, units, transforms, attributes, name)).squeeze()


def _parse_metadata(
    axes: str, units: list[str | None], transforms: list[Any], attributes: dict[str, Any], name: str | None
) -> ImageMetadata:
    voxel_size, position, zoom, frame_interval = {}, {}, {}, None
    for index, (axis, unit) in enumerate(zip(axes, units, strict=True)):
        scale, translation = _compose_transforms(transforms, index)
        if axis == "T":
            frame_interval = convert_to_seconds(scale, unit)
        elif axis in "ZYX" and not math.isnan(size := convert_to_micrometers(scale, unit)):
            voxel_size[axis], position[axis] = size, convert_to_micrometers(translation, unit)
        elif (
            axis in "ZYX" and 0 < abs(scale) < math.inf and (scale, translation) != (1, 0)
        ):  # coordinates without a unit
            zoom[axis], position[axis] = 1 / abs(scale), translation
    channels = tuple(
        ChannelDisplay(channel.get("label") or None, color[0].upper() if color else None)
        for channel in (attributes.get("omero") or {}).get("channels", ())
        for color in [re.search("[0-9A-Fa-f]{6}", str(channel.get("color")))]
    )
    return ImageMetadata(voxel_size, position, frame_interval, channels, name=name, zoom=zoom)


def _compose_transforms(
    transforms: Sequence[Any], index: int, scale: float = 1.0, translation: float = 0.0
) -> tuple[float, float]:
    """Apply `transforms` in order to the `scale` and `translation` of the axis at `index`."""
    for transform in transforms:
        scale, translation = _compose_transforms(transform.get("transformations", ()), index, scale, translation)
        if "scale" in transform:
            factor = float(np.float64(transform["scale"][index]))  # null becomes NaN
            scale, translation = scale * factor, translation * factor
        if "translation" in transform:
            translation += float(np.float64(transform["translation"][index]))
    return scale, translation


def _open_array(directory: Path) -> Any:
    """Open the array in `directory`, or return None if it contains none."""
    zarr3_metadata = directory / "zarr.json"
    if (directory / ".zarray").exists():
        store = open_store(directory, "zarr")
    elif zarr3_metadata.exists() and json.loads(zarr3_metadata.read_bytes())["node_type"] == "array":
        store = open_store(directory, "zarr3")
    else:
        return None
    if math.prod(chunk_shape := store.chunk_layout.read_chunk.shape) > MAX_PLANE_PIXELS:
        raise make_corrupt_file_error(directory, f"it declares chunks of shape {chunk_shape}")
    return store
