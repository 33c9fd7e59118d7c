"""The header of a result file, and the JSON record in which it is stored."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import msgspec

from resmatch_jax.data.metadata import ChannelDisplay, ImageMetadata


@dataclass(frozen=True)
class ImageHeader:
    """Everything about a result except its pixels.

    Standard formats cannot represent the samples axis, axes of length 1 or the provenance. Each result therefore stores
    its header twice: in the format's own fields for viewers, and as a JSON record for this package.

    Attributes:
        shape: the shape in stored order.
        axes: letters of STCZYX in stored order.
        metadata: the geometry and the labels.
        provenance: JSON values that describe how the image was produced, or None.
    """

    shape: tuple[int, ...]
    axes: str
    metadata: ImageMetadata
    provenance: Mapping[str, Any] | None

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        """Parse the result of `to_record`."""
        metadata = msgspec.convert(record.get("metadata", {}), ImageMetadata)
        metadata = replace(metadata, voxel_size=record["voxel_size_um"])
        return cls(tuple(record["shape"]), record["axes"], metadata, record["provenance"])

    def to_record(self) -> dict[str, Any]:
        """Return the header as JSON values."""
        metadata = msgspec.to_builtins(self.metadata)
        return {
            "shape": self.shape,
            "axes": self.axes,
            "voxel_size_um": metadata.pop("voxel_size"),
            "metadata": {name: value for name, value in metadata.items() if value},
            "provenance": self.provenance,
        }

    def get_display_sizes(self) -> dict[str, int]:
        """Return the length of each axis as a viewer shows it. Samples become frames, or merge with the next axis."""
        sizes = {axis: n for axis, n in zip(self.axes, self.shape, strict=True) if n > 1 or axis in "YX"}
        if "T" not in sizes:
            return {axis.replace("S", "T"): n for axis, n in sizes.items()}
        sample_count = sizes.pop("S", 1)
        first_axis = next(iter(sizes))
        return sizes | {first_axis: sizes[first_axis] * sample_count}

    def get_display_channels(self) -> tuple[ChannelDisplay, ...]:
        """Return one label per channel of `get_display_sizes`, or none."""
        channels = self.metadata.channels
        return channels and channels * (self.get_display_sizes().get("C", 1) // len(channels))
