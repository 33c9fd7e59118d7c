"""The block of a result on which its figures and summary are computed, so that their cost is bounded."""

import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from resmatch_jax.data.image import Image
from resmatch_jax.isotropic.stack.planes import Planes, fade_to_plane_means
from resmatch_jax.isotropic.stack.statistics import ChannelSample
from resmatch_jax.preprocessing.invalid_pixels import PixelClass

_MAX_SECTION_COUNT = 24


@dataclass(frozen=True)
class VolumePreview:
    """A channel's sample block with the highest contrast, on cubic voxels and in the file's units.

    Attributes:
        interpolated: the cubic interpolation of the stack.
        restored: the result. In both volumes, padding shows the dark level.
        std: the standard deviation of the result's error.
        weights: 1 in ordinary data, and 0 in padding and exceptionally bright objects. None if
            the block has neither.
    """

    interpolated: Float[np.ndarray, "z y x"]
    restored: Float[np.ndarray, "z y x"]
    std: Float[np.ndarray, "z y x"]
    weights: Float[np.ndarray, "z y x"] | None

    def extract_axial_sections(self, volume: Float[np.ndarray, "z y x"]) -> Float[np.ndarray, "n z x"]:
        """Return evenly spaced XZ sections of one of the volumes, faded to their mean where `weights` are 0."""
        stride = math.ceil(volume.shape[1] / _MAX_SECTION_COUNT)
        weights = None if self.weights is None else self.weights[:, ::stride].swapaxes(0, 1)
        return fade_to_plane_means(volume[:, ::stride].swapaxes(0, 1), weights)


def build_volume_preview(sample: ChannelSample, volume: Image, std: Image) -> VolumePreview:
    """Read the first block of `sample` from the stack, from the restored `volume` and from its `std`."""
    (span, rows, columns), z_ratio = sample.region, sample.z_ratio
    start, stop = math.ceil(span.start * z_ratio), int((span.stop - 1) * z_ratio + 1e-4) + 1
    index: dict[str, int | slice] = {
        "T": sample.time,
        "C": sample.channel.index,
        "Z": slice(start, stop),
        "Y": rows,
        "X": columns,
    }
    restored, stored = volume.read(**index), sample.channel.read_planes(sample.time, sample.region)
    planes = Planes(stored.values, stored.classes, z_ratio * np.arange(span.start, span.stop) - start, len(restored))
    restored[planes.repeat_nearest_planes(planes.get_class_mask(PixelClass.PADDING))] = (
        sample.channel.statistics.dark_level
    )
    weights = sample.blocks[0].compute_taper_weights()
    weights = None if weights is None else planes.interpolate_volume(weights, order=1)
    return VolumePreview(planes.interpolate_volume(), restored, std.read(**index), weights)
