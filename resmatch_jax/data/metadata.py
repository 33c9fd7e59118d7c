"""The metadata record that every reader produces and every writer stores."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

SPATIAL_AXES = "ZYX"


@dataclass(frozen=True)
class ChannelDisplay:
    """The label of one channel.

    Attributes:
        name: for example "DAPI".
        color: RRGGBB in hexadecimal.
    """

    name: str | None = None
    color: str | None = None


@dataclass(frozen=True)
class ImageMetadata:
    """The geometry and the labels of one image. Unknown values are absent from a mapping, or None.

    Attributes:
        voxel_size: µm by spatial axis.
        position: the center of the first voxel by spatial axis, as in OME-Zarr and napari. It is in µm on an axis with
            a voxel size, and otherwise in voxels of the acquired image.
        frame_interval: seconds between frames.
        channels: one entry per channel, or none.
        intensity_unit: the unit of the pixel values, for example "photons".
        name: the name of the scene, stage position, or well and field.
        zoom: voxels per voxel of the acquired image, on the axes that `resample_grid` has changed.
    """

    voxel_size: Mapping[str, float] = field(default_factory=dict)
    position: Mapping[str, float] = field(default_factory=dict)
    frame_interval: float | None = None
    channels: tuple[ChannelDisplay, ...] = ()
    intensity_unit: str | None = None
    name: str | None = None
    zoom: Mapping[str, float] = field(default_factory=dict)

    def get_spacing(self, axis: str) -> float:
        """Return the distance between samples along `axis`: the `scale` of a napari layer or an OME-Zarr image."""
        if axis == "T":
            return self.frame_interval or 1.0
        return self.voxel_size.get(axis) or 1 / self.zoom.get(axis, 1.0)

    def resample_grid(self, zoom: Mapping[str, float], offset: Mapping[str, float] | None = None) -> Self:
        """Return the metadata of a resampled image that overlays this one.

        Args:
            zoom: new voxels per present voxel, by spatial axis. Other axes are unchanged.
            offset: by axis, 0 by default. Present voxel i is centered on new voxel `zoom * i + offset`.

        Returns:
            A copy with the voxel size and the position of the new grid.
        """
        shifts = {axis: shift * self.get_spacing(axis) / zoom.get(axis, 1) for axis, shift in (offset or {}).items()}
        return replace(
            self,
            voxel_size={axis: size / zoom.get(axis, 1) for axis, size in self.voxel_size.items()},
            position={**self.position}
            | {axis: self.position.get(axis, 0.0) - shift for axis, shift in shifts.items() if shift},
            zoom={**self.zoom} | {axis: float(self.zoom.get(axis, 1) * factor) for axis, factor in zoom.items()},
        )

    def override_voxel_size(self, voxel_size: Mapping[str, float]) -> Self:
        """Return a copy with `voxel_size`, in µm by axis. Positions that were in voxels are converted to µm."""
        converted = {
            axis: position / self.get_spacing(axis) * voxel_size[axis]
            for axis, position in self.position.items()
            if axis in voxel_size and axis not in self.voxel_size
        }
        return replace(self, voxel_size={**self.voxel_size, **voxel_size}, position={**self.position} | converted)

    def restrict_to_axes(self, axes: str, shape: Sequence[int]) -> Self:
        """Return a copy without the entries that do not apply to an image with these `axes` and this `shape`."""

        def select_axes(values: Mapping[str, float]) -> dict[str, float]:
            return {axis: float(values[axis]) for axis in SPATIAL_AXES if axis in axes and axis in values}

        channel_count = math.prod(size for axis, size in zip(axes, shape, strict=True) if axis == "C")
        has_labels = len(self.channels) == channel_count and any(item.name or item.color for item in self.channels)
        return replace(
            self,
            voxel_size=select_axes({axis: size for axis, size in self.voxel_size.items() if size}),
            position=select_axes(self.position),
            frame_interval=self.frame_interval if "T" in axes else None,
            channels=self.channels if has_labels else (),
            zoom=select_axes(self.zoom),
        )
