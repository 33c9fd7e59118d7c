"""Reading blocks of one channel of a stack, with the invalid voxels classified."""

from dataclasses import dataclass

import numpy as np

from resmatch_jax.inference.tiling import Region
from resmatch_jax.isotropic.stack.planes import Planes
from resmatch_jax.isotropic.stack.validation import Stack
from resmatch_jax.preprocessing.intensity import ChannelStatistics
from resmatch_jax.preprocessing.invalid_pixels import ClassifiedBlock


@dataclass(frozen=True)
class StackChannel:
    """The channel `index` of `stack`, and the result of preprocessing it."""

    stack: Stack
    index: int
    statistics: ChannelStatistics

    @property
    def invalid_fractions(self) -> dict[str, float]:
        """The fraction of the channel's voxels in each invalid class."""
        statistics = self.statistics
        return {
            "padding": statistics.padding_fraction,
            "hot": statistics.hot_fraction,
            "saturated": statistics.saturated_fraction,
        }

    def read_plane(self, time: int, z: int, region: Region | None = None) -> ClassifiedBlock:
        """Read the (rows, columns) `region` of one plane, by default all of it."""
        return self.statistics.read_block(self.stack.image, {"T": time, "C": self.index, "Z": z}, region)

    def read_planes(self, time: int, region: Region) -> Planes:
        """Read the (planes, rows, columns) `region`, in the file's units, with its invalid voxels filled."""
        image, (planes, rows, columns) = self.stack.image, region
        if not self.statistics.has_invalid_pixels:
            return Planes.from_spacing(
                image.read(T=time, C=self.index, Z=planes, Y=rows, X=columns), self.stack.z_ratio
            )
        shape = [len(range(image.get_size(axis))[span]) for axis, span in zip("ZYX", region, strict=True)]
        values, classes = np.empty(shape, np.float32), np.empty(shape, np.uint8)
        for offset, z in enumerate(range(image.get_size("Z"))[planes]):
            _, classes[offset], values[offset] = self.read_plane(time, z, (rows, columns))
        return Planes.from_spacing(values, self.stack.z_ratio, classes)
