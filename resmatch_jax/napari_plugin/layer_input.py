"""Conversion of a napari image layer to the input of a model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from napari.components import Dims
from napari.layers import Image as ImageLayer

import resmatch_jax

_DEFAULT_AXES = {2: "YX", 3: "ZYX", 4: "TZYX"}


def infer_axes(layer: ImageLayer) -> str:
    """Return the initials of the layer's axis labels if they are valid axes, and otherwise a default."""
    initials = "".join(label[:1] for label in layer.axis_labels).upper()
    is_valid = len(set(initials) & set("TCZYX")) == layer.ndim and set("YX") <= set(initials)
    return initials if is_valid else _DEFAULT_AXES.get(layer.ndim, "TCZYX")


def infer_pixel_size(layer: ImageLayer) -> float | None:
    """Return the layer's scale along X in µm, or None if its unit is not a length."""
    size = abs(float(layer.scale[-1])) * layer.units[-1]
    return size.m_as("um") if size.check("[length]") else None


def find_visible_plane(layer: ImageLayer, dims: Dims) -> tuple[int, ...] | None:
    """Return the index of the visible plane along the layer's leading axes, or None if it shows no YX plane."""
    index = np.rint(layer.world_to_data(dims.point)[:-2]).astype(int)
    is_inside = ((index >= 0) & (index < layer.level_shapes[0][:-2])).all()
    return tuple(index.tolist()) if is_inside and set(dims.displayed) == {dims.ndim - 2, dims.ndim - 1} else None


def open_layer(
    layer: ImageLayer, axes: str, pixel_size: float | None, plane_index: Sequence[int] = ()
) -> "resmatch_jax.Image":
    """Return the layer's pixels at full resolution. Lazy arrays, such as dask's, are not read.

    Args:
        layer: The input.
        axes: One letter of TCZYX for each of its axes.
        pixel_size: In µm, if it is known.
        plane_index: Selects one plane, whose leading axes then have length 1. The default is all planes.

    Raises:
        UserError: If the layer is RGB, or `axes` does not describe it.
    """
    source, axes = f"The layer '{layer.name}'", axes.strip().upper()
    if layer.rgb:
        raise resmatch_jax.UserError(f"{source} is RGB. Choose Split RGB in its context menu, and restore one channel.")
    if len(axes) != layer.ndim or not axes.endswith("YX") or len(set(axes) & set("TCZYX")) != len(axes):
        raise resmatch_jax.UserError(
            f"{source} has {layer.ndim} axes, which '{axes}' does not describe. "
            "Set Axes to one letter of TCZYX for each, ending in YX."
        )
    data: Any = layer.data[0] if layer.multiscale else layer.data
    if plane_index:
        data = _PlaneView(data, plane_index)
    return resmatch_jax.Image(data, axes, dict.fromkeys("YX", pixel_size) if pixel_size else {}, layer.name, source)


class _PlaneView:
    """One plane of an array, with leading axes of length 1. Unlike a slice of a Zarr array, it reads nothing yet."""

    def __init__(self, data: Any, plane_index: Sequence[int]) -> None:
        self._data, self._plane_index = data, tuple(plane_index)
        self.shape, self.dtype = (1,) * len(plane_index) + tuple(data.shape[-2:]), data.dtype

    def __getitem__(self, key: tuple[int | slice, ...]) -> np.ndarray:
        pixels = np.asarray(self._data[self._plane_index + key[-2:]])
        return pixels.reshape((1,) * len(self._plane_index) + pixels.shape)[key[:-2]]
