"""The preprocessing step of every command: each channel's invalid pixels, and the statistics of its valid pixels."""

import dataclasses
import hashlib
import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, UInt8

from resmatch_jax.data.image import Image
from resmatch_jax.inference.tiling import Region, Tile
from resmatch_jax.preprocessing.hot_pixels import HotPixelDetector
from resmatch_jax.preprocessing.invalid_pixels import (
    CONTEXT_RADIUS,
    ClassifiedBlock,
    PixelClass,
    PixelClassifier,
    fill_pixels,
)
from resmatch_jax.preprocessing.padding import PaddingDetector
from resmatch_jax.preprocessing.saturation import is_clipped_at_maximum

DARK_BLOCK_SIZE = 16
DARK_PERCENTILE = 1.0
_STRIP_PIXEL_COUNT = 2**22
_SAMPLE_PIXEL_COUNT = 2**18
_RETESTED_PLANE_COUNT = 16  # The detectors repeat their slower tests on about this many planes of a channel.


@dataclass(frozen=True)
class Normalization:
    """The map (x - offset) / scale. A constant channel has a `scale` of 0, and normalizes to 0."""

    offset: float
    scale: float

    def normalize(self, x: np.ndarray) -> np.ndarray:
        """Convert intensities of any shape from the file's units to standardized units."""
        return (x - np.float32(self.offset)) / np.float32(self.scale or np.inf)

    def denormalize(self, x: np.ndarray) -> np.ndarray:
        """Convert intensities of any shape from standardized units to the file's units."""
        return x * np.float32(self.scale) + np.float32(self.offset)


@dataclass(frozen=True)
class ChannelStatistics:
    """One channel's intensity statistics, in the file's units, and its invalid pixels.

    Attributes:
        mean: the mean of the valid pixels.
        std: the standard deviation of the valid pixels, with the extreme 0.01% at each end clipped.
        dark_level: the mean of the valid pixels in the darkest regions.
        plane_means: the mean of each plane after `fill_invalid_pixels`, in T, Z order.
        digest: the SHA-256 of the stored pixels as float32.
        classifier: the parameters that identify the invalid pixels.
        padding_fraction: the fraction of the channel's pixels that are `PixelClass.PADDING`.
        hot_fraction: the fraction that are `PixelClass.HOT`.
        saturated_fraction: the fraction that are `PixelClass.SATURATED`.
    """

    mean: float
    std: float
    dark_level: float
    plane_means: tuple[float, ...]
    digest: str
    classifier: PixelClassifier = dataclasses.field(default_factory=PixelClassifier)
    padding_fraction: float = 0.0
    hot_fraction: float = 0.0
    saturated_fraction: float = 0.0

    @property
    def normalization(self) -> Normalization:
        """The map that subtracts the dark level and divides by the standard deviation."""
        return Normalization(self.dark_level, self.std)

    @property
    def padding_values(self) -> tuple[float, ...]:
        """The values with which the padding is filled."""
        return self.classifier.padding.values

    @property
    def has_invalid_pixels(self) -> bool:
        """Whether any pixel is padding, hot or saturated."""
        return not self.classifier.is_trivial

    def read_block(self, image: Image, plane: Mapping[str, int], region: Region | None = None) -> ClassifiedBlock:
        """Read, classify and fill a region of a plane. The result does not depend on how the plane is tiled.

        Args:
            image: the image that these statistics were measured on.
            plane: the plane's index by axis letter, as in `Image.planes`.
            region: slices of rows and columns with a step of 1. The default is the whole plane.

        Returns:
            The region's stored pixels, their classes and the filled pixels, each of shape (h, w).
        """
        radius = CONTEXT_RADIUS if self.has_invalid_pixels else 0
        sized_slices = zip(region or (slice(None),) * 2, image.plane_shape, strict=True)
        core = tuple(slice(*span.indices(size)[:2]) for span, size in sized_slices)
        rows, columns = (slice(max(span.start - radius, 0), span.stop + radius) for span in core)
        pixels = image.read(**plane, Y=rows, X=columns)
        classes = self.classify_pixels(pixels, (rows.start, columns.start))
        filled = fill_pixels(pixels, classes, self.dark_level) if self.has_invalid_pixels else pixels
        inner = Tile((rows, columns), core).core_in_window
        return ClassifiedBlock(pixels[inner], classes[inner], filled[inner])

    def classify_pixels(
        self, pixels: Float[np.ndarray, "h w"], origin: tuple[int, int] | None = None
    ) -> UInt8[np.ndarray, "h w"]:
        """Classify a block that is already in memory.

        Within `CONTEXT_RADIUS` pixels of a cut through the plane, the result may differ from that of `read_block`.

        Args:
            pixels: a block of one plane, in the file's units.
            origin: the (row, column) of the block's first pixel. Without it, the faint hot pixels that are known only
                by their position in the planes of a stack are classified as valid.

        Returns:
            The `PixelClass` of each pixel.
        """
        return self.classifier.classify_pixels(pixels, origin)

    def fill_invalid_pixels(
        self, pixels: Float[np.ndarray, "h w"], origin: tuple[int, int] | None = None
    ) -> Float[np.ndarray, "h w"]:
        """Return `ClassifiedBlock.filled` for a block in memory. The arguments are those of `classify_pixels`."""
        if not self.has_invalid_pixels:
            return pixels
        return fill_pixels(pixels, self.classify_pixels(pixels, origin), self.dark_level)


def compute_block_means(plane: Float[np.ndarray, "h w"], block_size: int) -> np.ndarray:
    """Return the float64 means of the complete `block_size`² blocks of `plane`. A shorter axis is one block."""
    rows, columns = (min(block_size, size) for size in plane.shape)
    height, width = plane.shape[0] // rows, plane.shape[1] // columns
    return plane[: height * rows, : width * columns].reshape(height, rows, width, columns).mean((1, 3), dtype=float)


def measure_channels(image: Image) -> list[ChannelStatistics]:
    """Find the invalid pixels of each channel, and measure the valid ones.

    Every pixel is read, a strip at a time, so NaNs and corrupt files are rejected here. A channel that has invalid
    pixels is read a second time.

    Args:
        image: an image with any axes.

    Returns:
        The statistics of each channel.
    """
    channels: list[list[dict[str, int]]] = [[] for _ in range(image.get_size("C"))]
    for plane in image.planes():
        channels[plane.get("C", 0)].append(plane)
    return [_measure_channel(image, planes) for planes in channels]


def _measure_channel(image: Image, planes: list[dict[str, int]]) -> ChannelStatistics:
    statistics = _measure_all_pixels(image, planes)
    if not statistics.has_invalid_pixels:
        return statistics
    masked, saturation_levels = _measure_valid_pixels(image, planes, statistics)
    if saturation_levels != statistics.classifier.saturation_levels:
        classifier = dataclasses.replace(statistics.classifier, saturation_levels=saturation_levels)
        masked, _ = _measure_valid_pixels(image, planes, dataclasses.replace(statistics, classifier=classifier))
    return masked


def _iterate_strips(image: Image, planes: list[dict[str, int]]) -> Iterator[tuple[int, slice]]:
    """Yield the index into `planes` and the rows of each strip."""
    height, width = image.plane_shape
    row_count = max(_STRIP_PIXEL_COUNT // width // DARK_BLOCK_SIZE, 1) * DARK_BLOCK_SIZE
    return itertools.product(range(len(planes)), (slice(top, top + row_count) for top in range(0, height, row_count)))


def _measure_all_pixels(image: Image, planes: list[dict[str, int]]) -> ChannelStatistics:
    """Return statistics that include the invalid pixels, and the classifier that identifies those."""
    plane_size = math.prod(image.plane_shape)
    pixel_count = len(planes) * plane_size
    digest, padding_detector = hashlib.sha256(), PaddingDetector()
    hot_pixel_detector = HotPixelDetector(len(planes), image.get_size("Z"))
    saturation_levels: set[float] = set()
    plane_sums, samples, neighbors, block_means = np.zeros(len(planes)), [], [], []
    channel_minimum, channel_maximum = math.inf, -math.inf
    for plane_index, rows in _iterate_strips(image, planes):
        strip = image.read(**planes[plane_index], Y=rows)
        digest.update(strip.data)
        minimum, maximum = float(strip.min()), float(strip.max())
        channel_minimum, channel_maximum = min(channel_minimum, minimum), max(channel_maximum, maximum)
        plane_sums[plane_index] += strip.sum(dtype=float)
        samples.append(_subsample_pixels(strip, pixel_count))
        neighbors.append(_subsample_pixels(strip, pixel_count, offset=1))
        block_means.append(_subsample_block_means(strip, pixel_count))

        retest = plane_index % math.ceil(len(planes) / _RETESTED_PLANE_COUNT) == 0
        padding_detector.add_strip(strip, minimum, maximum, retest)
        hot_pixel_detector.add_strip(strip, plane_index, rows.start, retest)
        if maximum not in saturation_levels and is_clipped_at_maximum(strip, maximum):
            saturation_levels.add(maximum)

    values = np.concatenate(samples)
    padding = padding_detector.find_padding(values, np.concatenate(neighbors))
    levels = tuple(sorted(saturation_levels - set(padding.distinct_values)))
    plane_means = tuple((plane_sums / plane_size).tolist())
    return ChannelStatistics(
        float(np.mean(plane_means)),
        _compute_clipped_std(values, channel_maximum - channel_minimum),
        float(np.percentile(np.concatenate(block_means), DARK_PERCENTILE)),
        plane_means,
        digest.hexdigest(),
        PixelClassifier(padding, hot_pixel_detector.find_hot_pixels(), levels),
    )


def _measure_valid_pixels(
    image: Image, planes: list[dict[str, int]], unmasked: ChannelStatistics
) -> tuple[ChannelStatistics, tuple[float, ...]]:
    """Return the statistics of the valid pixels, and the saturation levels.

    The levels include any that a brighter hot pixel or scale bar hid from `_measure_all_pixels`.
    """
    plane_size = math.prod(image.plane_shape)
    pixel_count = len(planes) * plane_size
    zero_filling = dataclasses.replace(unmasked, dark_level=0.0)
    saturation_levels = set(unmasked.classifier.saturation_levels)
    class_counts = np.zeros((len(planes), len(PixelClass)), int)
    plane_sums, valid_sum, samples, block_means = np.zeros(len(planes)), 0.0, [], []
    for plane_index, rows in _iterate_strips(image, planes):
        block = zero_filling.read_block(image, planes[plane_index], (rows, slice(None)))
        valid_mask = block.valid_mask
        valid_pixels = block.pixels * valid_mask
        class_counts[plane_index] += [np.count_nonzero(block.classes == np.uint8(kind)) for kind in PixelClass]
        plane_sums[plane_index] += block.filled.sum(dtype=float)
        valid_sum += valid_pixels.sum(dtype=float)
        samples.append(_subsample_pixels(block.pixels, pixel_count)[_subsample_pixels(valid_mask, pixel_count)])
        means, valid_fractions = (_subsample_block_means(array, pixel_count) for array in (valid_pixels, valid_mask))
        block_means.append(means[valid_fractions > 0.5] / valid_fractions[valid_fractions > 0.5])
        maximum = float(block.filled.max())
        if maximum < block.pixels.max() and is_clipped_at_maximum(block.filled, maximum) and maximum:
            saturation_levels.add(maximum)

    values, means = np.concatenate(samples), np.concatenate(block_means)
    valid_count, *invalid_counts = class_counts.sum(axis=0).tolist()
    if not any(invalid_counts) or not len(values):
        return dataclasses.replace(unmasked, classifier=PixelClassifier()), unmasked.classifier.saturation_levels
    dark_level = float(np.percentile(means if len(means) else values, DARK_PERCENTILE))
    statistics = ChannelStatistics(
        float(valid_sum / valid_count),
        _compute_clipped_std(values, float(np.ptp(values))),
        dark_level,
        tuple(((plane_sums + dark_level * class_counts[:, PixelClass.PADDING]) / plane_size).tolist()),
        unmasked.digest,
        unmasked.classifier,
        *(count / pixel_count for count in invalid_counts),
    )
    return statistics, tuple(sorted(saturation_levels))


def _compute_clipped_std(values: np.ndarray, value_range: float) -> float:
    """Return the standard deviation with 0.01% clipped at each end, or `value_range` if the rest is constant."""
    values = values.astype(float)
    clipped = np.clip(values, *np.percentile(values, [0.01, 99.99], method="nearest"))
    return float(clipped.std()) if np.ptp(clipped) else value_range


def _subsample_block_means(strip: np.ndarray, pixel_count: int) -> np.ndarray:
    return _subsample_pixels(compute_block_means(strip, DARK_BLOCK_SIZE), pixel_count // DARK_BLOCK_SIZE**2)


def _subsample_pixels(strip: np.ndarray, pixel_count: int, offset: int = 0) -> np.ndarray:
    """Return every n-th value of `strip`, or the value `offset` positions before each.

    n bounds the sample of a channel of `pixel_count` pixels. It is coprime with the row length, to cover all columns.
    """
    stride = -(-pixel_count // _SAMPLE_PIXEL_COUNT) or 1
    while math.gcd(stride, strip.shape[1]) > 1:
        stride += 1
    flat = strip.ravel()
    return np.concatenate([flat[:1], flat[stride - offset : len(flat) - offset : stride]])
