"""The noise model of each channel of a stack, and the sample blocks on which its PSF and network are fitted."""

import hashlib
import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from resmatch_jax.inference.tiling import Region
from resmatch_jax.isotropic.stack.bright_objects import exclude_bright_objects, find_bright_object_threshold
from resmatch_jax.isotropic.stack.channel import StackChannel
from resmatch_jax.isotropic.stack.noise_model import Camera, estimate_camera
from resmatch_jax.isotropic.stack.plane_gains import estimate_plane_gains, measure_plane_level
from resmatch_jax.isotropic.stack.planes import Planes
from resmatch_jax.isotropic.stack.validation import MIN_PLANE_COUNT, Stack, get_min_shape
from resmatch_jax.preprocessing.intensity import measure_channels
from resmatch_jax.preprocessing.invalid_pixels import PixelClass

_BLOCK_VOXEL_COUNT = 8e6  # after interpolation to cubic voxels
_MAX_BLOCK_COUNT = 4


@dataclass(frozen=True)
class ChannelSample:
    """The result of `sample_channels` for one channel.

    Attributes:
        channel: the channel, for further reads.
        camera: its background, intensity scale and noise.
        blocks: normalized blocks of one shape, in descending order of contrast. Plane gains are divided out, and
            exceptionally bright objects are classified as padding.
        time: the time point of the first block.
        region: the (planes, rows, columns) of the first block.
        digest: identifies the channel's pixels in a job's record.
        has_gain_jumps: whether the brightness jumps between planes of `blocks`.
        bright_object_threshold: the intensity, in the file's units, that only exceptionally bright objects exceed.
    """

    channel: StackChannel
    camera: Camera
    blocks: list[Planes]
    time: int
    region: Region
    digest: str
    has_gain_jumps: bool
    bright_object_threshold: float

    @property
    def z_ratio(self) -> float:
        """The spacing of the planes, in pixels."""
        return self.channel.stack.z_ratio

    def read_planes(self, planes: slice) -> Planes:
        """Read other `planes` of the first block's rows and columns, normalized, with bright objects excluded."""
        block = self.channel.read_planes(self.time, (planes, *self.region[1:]))
        block = exclude_bright_objects(block, self.bright_object_threshold)
        return block.replace_values(self.camera.normalize(block.values)).extrapolate_into_padding()


class _Candidate(NamedTuple):
    contrast: float
    mean: float
    time: int
    region: Region


def sample_channels(stack: Stack) -> list[ChannelSample]:
    """Preprocess each channel of `stack`, and select its sample blocks.

    Every voxel is read, a strip at a time, so NaNs and corrupt files are rejected before any training.
    """
    channels = (StackChannel(stack, *item) for item in enumerate(measure_channels(stack.image)))
    return [_sample_channel(channel) for channel in channels]


def _sample_channel(channel: StackChannel) -> ChannelSample:
    threshold = find_bright_object_threshold(channel)
    candidates, digest = _score_candidates(channel, threshold)
    if channel.statistics.has_invalid_pixels or threshold < math.inf:
        # This distinguishes the job from one that was recorded with those voxels included in its fits.
        digest = channel.statistics.digest

    def read_block(candidate: _Candidate) -> Planes:
        return exclude_bright_objects(channel.read_planes(candidate.time, candidate.region), threshold)

    # The blocks are spread over the upper half, because those with the highest contrast may all show one object.
    upper_half = candidates[: max(len(candidates) // 2, _MAX_BLOCK_COUNT)]
    selected = upper_half[:: math.ceil(len(upper_half) / _MAX_BLOCK_COUNT)]
    blocks = [read_block(candidate) for candidate in selected]
    darkest = min(candidates, key=lambda candidate: (candidate.contrast == 0, candidate.mean))
    camera = estimate_camera(blocks if darkest in selected else [*blocks, read_block(darkest)])

    corrected_blocks, has_gain_jumps = [], False
    for block in blocks:
        values = camera.normalize(block.values)
        gains = estimate_plane_gains(list(map(measure_plane_level, values, block.valid_mask)))
        corrected = block.replace_values((values - camera.estimate_negative_offset(values)) / gains)
        corrected_blocks.append(corrected.extrapolate_into_padding())
        has_gain_jumps |= bool(np.ptp(gains))
    first = selected[0]
    return ChannelSample(channel, camera, corrected_blocks, first.time, first.region, digest, has_gain_jumps, threshold)


def _score_candidates(channel: StackChannel, bright_object_threshold: float) -> tuple[list[_Candidate], str]:
    """Return blocks that cover the channel's data, in descending order of contrast, and the digest of their pixels."""
    image, z_ratio = channel.stack.image, channel.stack.z_ratio
    depth = min(max(40, round(200 / z_ratio)), image.get_size("Z"))
    width = max(round(math.sqrt(_BLOCK_VOXEL_COUNT / depth / z_ratio)), math.ceil(MIN_PLANE_COUNT * z_ratio))
    z_spans, y_spans, x_spans = map(_split_span, _find_data_bounds(channel), (depth, width, width))
    digest, candidates = hashlib.blake2b(digest_size=16), []
    for time, planes, rows in itertools.product(range(image.get_size("T")), z_spans, y_spans):
        strip = channel.read_planes(time, (planes, rows, slice(None)))
        digest.update(strip.values.data)
        strip = exclude_bright_objects(strip, bright_object_threshold)
        for columns in x_spans:
            block = strip.crop_laterally(slice(None), columns)
            values, valid_fraction = block.values, 1.0
            if block.has_invalid_voxels:
                if not (valid_fraction := block.valid_mask.mean()):
                    continue
                values = np.where(block.valid_mask, values, values.mean(where=block.valid_mask))
            contrast = float(valid_fraction * values.std(axis=(1, 2)).mean())
            candidates.append(_Candidate(contrast, float(values.mean()), time, (planes, rows, columns)))
    return sorted(candidates, key=lambda candidate: -candidate.contrast), digest.hexdigest()


def _find_data_bounds(channel: StackChannel) -> Region:
    """Return the smallest box that contains everything but padding, enlarged to the minimum size of a stack."""
    image = channel.stack.image
    shape = [image.get_size(axis) for axis in "ZYX"]
    if not channel.statistics.padding_fraction:
        return tuple(slice(0, size) for size in shape)
    has_data = [np.zeros(size, bool) for size in shape]
    for time, z in itertools.product(range(image.get_size("T")), range(shape[0])):
        mask = channel.read_plane(time, z).classes != np.uint8(PixelClass.PADDING)
        has_data[0][z] |= mask.any()
        has_data[1] |= mask.any(axis=1)
        has_data[2] |= mask.any(axis=0)
    bounds = []
    for flags, min_size in zip(has_data, get_min_shape(channel.stack.z_ratio), strict=True):
        first, last = np.flatnonzero(flags)[[0, -1]].tolist()
        start = min(first, len(flags) - min_size)
        bounds.append(slice(start, max(last + 1, start + min_size)))
    return tuple(bounds)


def _split_span(span: slice, target_length: int) -> list[slice]:
    """Return overlapping slices of about `target_length` that cover `span`."""
    size = span.stop - span.start
    length = size if size < 1.2 * target_length else target_length
    starts = span.start + np.linspace(0, size - length, math.ceil(size / length)).round().astype(int)
    return [slice(start, start + length) for start in starts.tolist()]
