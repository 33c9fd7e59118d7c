"""Corrections that are applied to the predicted blocks of one plane before they are written."""

import functools
import itertools
import math
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, Any, Literal, NamedTuple

import numpy as np

from resmatch_jax.data.image import Image
from resmatch_jax.preprocessing.intensity import ChannelStatistics
from resmatch_jax.preprocessing.invalid_pixels import PixelClass
from resmatch_jax.superres.metadata import ModelMetadata

OutputKind = Literal["mean", "std", "samples"]

SATURATED_STD_FACTOR = 4
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_MAX_BUFFER_BYTES = 2**28
# The normalized intensity at which an error in the gain and an error in the dark level are equally likely.
_GAIN_REGULARIZER = 0.4
_MAX_GAIN_CORRECTION = 0.25


class OutputBlock(NamedTuple):
    """One tile of one output.

    Attributes:
        kind: the output that the block belongs to.
        image_index: the block's index in that output, as `Writer.write` takes it.
        pixels: float32, shape (height, width), in the result's units.
    """

    kind: OutputKind
    image_index: dict[str, int | slice]
    pixels: np.ndarray


def compute_intensity_gain(input_mean: Any, result_mean: Any, dark_level: Any, std: Any) -> Any:
    """Return the gain of the correction from `result_mean` to `input_mean`, for NumPy or JAX scalars.

    A bright plane is corrected by a gain, which preserves its dark level, and a dim plane by an offset.
    """
    signal, deficit = result_mean - dark_level, input_mean - result_mean
    correction = deficit * signal / (signal**2 + (_GAIN_REGULARIZER * std) ** 2 + (std == 0))
    return 1 + correction.clip(-_MAX_GAIN_CORRECTION, _MAX_GAIN_CORRECTION)


def match_mean_intensity(
    blocks: Iterator[OutputBlock], image: Image, plane: dict[str, int], statistics: ChannelStatistics, scale: int
) -> Iterator[OutputBlock]:
    """Give the mean of one plane its input's mean intensity, for a method that does not preserve it.

    Blocks are buffered, on disk if necessary, until the mean image is complete.

    Args:
        blocks: all predicted blocks of the plane.
        image: the input image.
        plane: the index of the plane in `image`.
        statistics: the statistics of the plane's channel.
        scale: output pixels per input pixel along each axis.

    Yields:
        The corrected blocks, in the same order.
    """
    input_mean = statistics.plane_means[plane.get("T", 0) * image.get_size("Z") + plane.get("Z", 0)]
    pixel_count = math.prod(image.plane_shape) * scale**2
    with ExitStack() as stack:
        buffer = _BlockBuffer(stack)
        intensity_sum, summed_pixel_count = 0.0, 0
        for block in blocks:
            if block.kind == "mean":
                intensity_sum += block.pixels.sum(dtype=float)
                summed_pixel_count += block.pixels.size
                if summed_pixel_count == pixel_count:
                    blocks = itertools.chain([block], blocks)
                    break
            buffer.append(block)
        output_mean = np.float64(intensity_sum / pixel_count)
        gain = np.float32(compute_intensity_gain(input_mean, output_mean, statistics.dark_level, statistics.std))
        for block in itertools.chain(buffer, blocks):
            if block.kind != "std":
                pixels = block.pixels - np.float32(output_mean)
                pixels *= gain
                pixels += np.float32(input_mean)
                block = block._replace(pixels=pixels)
            yield block


class _BlockBuffer:
    """Holds blocks in memory, and the pixels beyond `_MAX_BUFFER_BYTES` in a temporary file that `stack` closes."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack, self._byte_count = stack, 0
        self._blocks: list[OutputBlock] = []
        self._spilled_headers: list[tuple[OutputKind, dict[str, int | slice], tuple[int, ...]]] = []

    @functools.cached_property
    def _file(self) -> IO[bytes]:
        return self._stack.enter_context(tempfile.TemporaryFile())

    def append(self, block: OutputBlock) -> None:
        pixels = np.ascontiguousarray(block.pixels, np.float32)  # a view would retain the halos of its batch
        self._byte_count += pixels.nbytes
        if self._byte_count <= _MAX_BUFFER_BYTES:
            self._blocks.append(block._replace(pixels=pixels))
        else:
            self._file.write(pixels.data)
            self._spilled_headers.append((block.kind, block.image_index, pixels.shape))

    def __iter__(self) -> Iterator[OutputBlock]:
        yield from self._blocks
        if self._spilled_headers:
            self._file.seek(0)
        for kind, image_index, shape in self._spilled_headers:
            pixels = np.frombuffer(self._file.read(4 * math.prod(shape)), np.float32)
            yield OutputBlock(kind, image_index, pixels.reshape(shape))


def mark_invalid_pixels(
    blocks: Iterator[OutputBlock],
    metadata: ModelMetadata,
    image: Image,
    plane: dict[str, int],
    statistics: ChannelStatistics,
) -> Iterator[OutputBlock]:
    """Make the results say where the input is padding or saturated.

    In the input's units, padding keeps its value and has a σ of 0. A saturated pixel is only a lower bound: its σ is
    `SATURATED_STD_FACTOR` times its intensity above the dark level, and each sample exceeds it by up to 2σ.

    Args:
        blocks: the predicted blocks of the plane.
        metadata: the model's metadata.
        image: the input image.
        plane: the index of the plane in `image`.
        statistics: the statistics of the plane's channel.

    Yields:
        The corrected blocks, in the same order.
    """
    source, result = metadata.get_normalizations(statistics)
    result_units_per_input_unit = result.scale / source.scale if metadata.units else 1.0

    @functools.lru_cache(maxsize=1)  # a tile's blocks are consecutive
    def classify_tile(*spans: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        indices = [np.arange(span.start, span.stop) // metadata.scale for span in spans]
        block = statistics.read_block(image, plane, tuple(slice(index[0], index[-1] + 1) for index in indices))
        nearest = np.ix_(*(index - index[0] for index in indices))
        intensity = (block.pixels - np.float32(statistics.dark_level)) * np.float32(result_units_per_input_unit)
        saturated_std = SATURATED_STD_FACTOR * intensity * (block.classes == np.uint8(PixelClass.SATURATED))
        return block.pixels[nearest], (block.classes == np.uint8(PixelClass.PADDING))[nearest], saturated_std[nearest]

    for block in blocks:
        index: dict[str, Any] = block.image_index
        observed, is_padding, saturated_std = classify_tile(index["Y"], index["X"])
        pixels = block.pixels
        if statistics.saturated_fraction and block.kind == "std":
            pixels = np.maximum(pixels, saturated_std)
        elif statistics.saturated_fraction and block.kind == "samples":  # the factors are evenly distributed in (0, 2)
            pixels = pixels + np.float32(2 * ((index["S"] + 1) * _GOLDEN_RATIO % 1)) * saturated_std
        if statistics.padding_fraction and not metadata.units:
            pixels = np.where(is_padding, np.float32(0) if block.kind == "std" else observed, pixels)
        yield block._replace(pixels=pixels)
