"""Tiled prediction. The tiles of all planes and images pass through the devices as one stream."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

from resmatch_jax.data.image import Image
from resmatch_jax.inference.calibration import Calibration
from resmatch_jax.inference.moments import RunningMoments
from resmatch_jax.inference.tiling import Region, Tile, choose_window_size, read_window, round_up, scale_region
from resmatch_jax.preprocessing.binning import BINNING_FACTOR, BinnedPlane
from resmatch_jax.preprocessing.intensity import ChannelStatistics
from resmatch_jax.runtime import backend
from resmatch_jax.runtime.device_map import DeviceMap
from resmatch_jax.superres.config import PredictOptions
from resmatch_jax.superres.metadata import ModelMetadata
from resmatch_jax.superres.methods.base import Method, Posterior, Window
from resmatch_jax.superres.prediction.noise_key import derive_noise_key
from resmatch_jax.superres.prediction.postprocessing import OutputBlock, mark_invalid_pixels, match_mean_intensity
from resmatch_jax.superres.prediction.window_program import (
    IntensityScales,
    plan_plane_tiles,
    predict_window,
    read_network_window,
)

_CPU_TILE_SIZE = 1024  # covers a 2048² camera frame with four windows
_ACCELERATOR_TILE_SIZE = 1536
_SMALL_WINDOW_PIXELS = 2**18  # one call on an output window of up to this size does not saturate the CPU cores
_CPU_PIXEL_BUDGET = 2**26  # output pixels per call
_DEVICE_BYTES_PER_PIXEL = 600  # device memory per output pixel in a batch
_MAX_BATCH_SIZE = 256


@dataclass(frozen=True, eq=False)
class PredictionInput:
    """A validated input image.

    Attributes:
        image: the selected channels of the image.
        channel_statistics: one entry per channel of `image`.
        channel_indices: the index of each channel before selection, or empty if there was no selection.
        psf_fwhm: the PSF's width in pixels, or 0 if it is unknown.
    """

    image: Image
    channel_statistics: list[ChannelStatistics]
    channel_indices: Sequence[int] = ()
    psf_fwhm: float = 0.0

    def get_statistics(self, plane: dict[str, int]) -> ChannelStatistics:
        """Return the statistics of the channel that contains `plane`."""
        return self.channel_statistics[plane.get("C", 0)]


class _TileIndex(NamedTuple):
    label: Any
    input: PredictionInput
    plane: dict[str, int]
    tile: Tile


_WorkItem = tuple[_TileIndex, tuple[Window, IntensityScales]]


class Predictor:
    """Predicts a set of images with one window shape, and therefore one compiled program.

    Args:
        metadata: the model's metadata.
        method: the model's method, at the precision in `options`.
        get_program: returns the result of `build_posterior_program` for (steps, batch_size, is_small).
        options: the prediction options.
        images: the images that will be predicted. Only their shapes are used.
    """

    def __init__(
        self,
        metadata: ModelMetadata,
        method: Method,
        get_program: Callable[[int, int, bool], DeviceMap],
        options: PredictOptions,
        images: Sequence[Image],
    ) -> None:
        self._metadata, self._options, self._is_equivariant = metadata, options, method.is_equivariant
        steps = options.steps or metadata.network.sampling_steps
        self._sample_count = options.samples if method.has_moments else max(options.samples, options.moment_samples)
        self._tiling = method.get_tiling_spec(steps if self._sample_count else 0)
        self._network_scale = metadata.scale // self._tiling.repeat_factor

        plane_shapes, device_memory = [image.plane_shape for image in images], backend.get_device_memory()
        self._window_shape = self._choose_window_shape(plane_shapes, is_accelerator=bool(device_memory))
        window_pixels = math.prod(self._window_shape) * self._network_scale**2
        pixel_budget = device_memory // _DEVICE_BYTES_PER_PIXEL if device_memory else _CPU_PIXEL_BUDGET
        tile_count = sum(image.plane_count for image in images) * len(self._plan_tiles(max(plane_shapes)))
        device_count = backend.get_local_device_count()

        # The samples of one call share the encoder pass, but there should be at least one call per device.
        samples_per_device = math.ceil(self._sample_count * tile_count / device_count)
        max_samples_per_call = min(pixel_budget // window_pixels, samples_per_device) if method.has_moments else 1
        self._calls_per_tile = max(math.ceil(self._sample_count / max(max_samples_per_call, 1)), 1)
        self._samples_per_call = math.ceil(self._sample_count / self._calls_per_tile)

        max_batch_size = pixel_budget // (window_pixels * max(self._samples_per_call, 1)) if device_memory else 1
        calls_per_device = math.ceil(tile_count * self._calls_per_tile / device_count)
        batch_size = max(min(max_batch_size, calls_per_device, _MAX_BATCH_SIZE), 1)
        self._program = get_program(steps, batch_size, window_pixels <= _SMALL_WINDOW_PIXELS)

    def predict_blocks[Label](
        self, inputs: Iterable[tuple[Label, PredictionInput]]
    ) -> Iterator[tuple[Label, Iterator[OutputBlock]]]:
        """Predict and post-process a stream of images.

        Args:
            inputs: (label, input) pairs. They are read ahead of the results.

        Yields:
            Each label with the output blocks of its image. Advancing to the next image cancels the remaining blocks.
        """
        previous_input = None

        def iterate_windows() -> Iterator[_WorkItem]:
            for label, prediction_input in inputs:
                windows = self._read_windows(label, prediction_input)
                yield from itertools.takewhile(lambda item: item[0].input is not previous_input, windows)

        results = self._program(iterate_windows())
        for (label, prediction_input), image_results in itertools.groupby(results, lambda result: result[0][:2]):
            yield label, self._assemble_image(prediction_input, image_results)
            previous_input = prediction_input

    def _choose_window_shape(self, plane_shapes: Sequence[tuple[int, int]], is_accelerator: bool) -> list[int]:
        tiling, tile_size = self._tiling, self._options.tile
        if tiling.fixed_window_size:
            return [tiling.fixed_window_size] * 2
        default_size = (
            (_ACCELERATOR_TILE_SIZE if is_accelerator else _CPU_TILE_SIZE) * 2 // max(self._metadata.scale, 2)
        )
        multiple = tiling.alignment if tile_size else round_up(32, tiling.alignment)
        return [
            choose_window_size(sizes, tiling.halo, tile_size or default_size, multiple)
            for sizes in zip(*plane_shapes, strict=True)
        ]

    def _plan_tiles(self, plane_shape: Sequence[int]) -> list[Tile]:
        return plan_plane_tiles(self._metadata, self._tiling, plane_shape, self._window_shape)

    def _read_windows(self, label: Any, prediction_input: PredictionInput) -> Iterator[_WorkItem]:
        image, psf_fwhm = prediction_input.image, np.float32(prediction_input.psf_fwhm)
        tiles, shape = self._plan_tiles(image.plane_shape), np.array(image.plane_shape) * self._tiling.repeat_factor
        for plane in image.planes():
            statistics, key = prediction_input.get_statistics(plane), self._derive_key(prediction_input, plane)
            source, result = self._metadata.get_normalizations(statistics)
            scales = IntensityScales(*np.float32([source.offset, source.scale, result.offset, result.scale]))  # type: ignore[misc,arg-type]
            for tile in tiles:
                index = _TileIndex(label, prediction_input, plane, tile)
                observed = self._read_window(image, plane, statistics, tile.window)
                origin = np.array([bounds.start for bounds in tile.window])
                for call_index in range(self._calls_per_tile):
                    sample_indices = call_index * self._samples_per_call + np.arange(self._samples_per_call)
                    yield index, (Window(observed, origin, shape - origin, key, sample_indices, psf_fwhm), scales)  # type: ignore[arg-type]

    def _derive_key(self, prediction_input: PredictionInput, plane: dict[str, int]) -> np.ndarray:
        if not self._sample_count:
            return np.zeros(2, np.uint32)
        channel_index = plane.get("C", 0)
        if prediction_input.channel_indices:
            channel_index = prediction_input.channel_indices[channel_index]
        plane_id = plane.get("T", 0), channel_index, plane.get("Z", 0)
        return derive_noise_key(self._options.seed, prediction_input.image, plane, plane_id)

    def _read_window(
        self, image: Image, plane: dict[str, int], statistics: ChannelStatistics, window: Region
    ) -> np.ndarray:
        """Read the pixels that the network sees in `window`, with the invalid ones filled."""
        if self._tiling.repeat_factor == BINNING_FACTOR and isinstance(image.data, BinnedPlane):
            unbinned = image.data.unbinned
            return statistics.fill_invalid_pixels(read_window(unbinned.__getitem__, unbinned.shape, window))

        def read_region(region: Region) -> np.ndarray:
            return statistics.read_block(image, plane, region).filled

        return read_network_window(self._metadata, self._tiling, read_region, image.plane_shape, window)

    def _assemble_image(
        self, prediction_input: PredictionInput, results: Iterator[tuple[_TileIndex, Posterior]]
    ) -> Iterator[OutputBlock]:
        for plane, plane_results in itertools.groupby(results, lambda result: result[0].plane):
            blocks: Iterator[OutputBlock] = (
                block
                for index, tile_results in itertools.groupby(plane_results, lambda result: result[0])
                for block in self._assemble_tile(index, (posterior for _, posterior in tile_results))
            )
            statistics = prediction_input.get_statistics(plane)
            if not self._metadata.units and not self._is_equivariant:
                blocks = match_mean_intensity(blocks, prediction_input.image, plane, statistics, self._metadata.scale)
            if statistics.padding_fraction or statistics.saturated_fraction:
                blocks = mark_invalid_pixels(blocks, self._metadata, prediction_input.image, plane, statistics)
            yield from blocks

    def _assemble_tile(self, index: _TileIndex, posteriors: Iterator[Posterior]) -> Iterator[OutputBlock]:
        """Crop the results of one tile's calls to its core, and compute any moments that the method lacks."""
        options, core = self._options, scale_region(index.tile.core_in_window, self._network_scale)
        image_index = index.plane | dict(zip("YX", scale_region(index.tile.core, self._network_scale), strict=True))
        moments, sample_index = RunningMoments(), 0
        for call_index, posterior in enumerate(posteriors):
            if call_index == 0 and posterior.mean is not None and posterior.std is not None:
                yield OutputBlock("mean", image_index, np.asarray(posterior.mean[core]))
                yield OutputBlock("std", image_index, np.asarray(posterior.std[core]))
            for sample in np.asarray(posterior.samples[:, *core]):
                if sample_index < options.samples:
                    yield OutputBlock("samples", image_index | {"S": sample_index}, sample)
                if posterior.mean is None and sample_index < options.moment_samples:
                    moments.add_sample(sample)
                sample_index += 1
        if moments.sample_count:
            std, calibration = moments.std, self._metadata.calibration
            if calibration and options.calibrated:
                _, normalization = self._metadata.get_normalizations(index.input.get_statistics(index.plane))
                std = calibration.apply_in_units(std, normalization.scale)
            yield OutputBlock("mean", image_index, moments.mean)
            yield OutputBlock("std", image_index, std)


def build_posterior_program(
    method: Method,
    params: PyTree,
    calibration: Calibration | None,
    precision: str,
    step_count: int,
    batch_size: int,
    is_small: bool = False,
) -> DeviceMap:
    """Build the pmapped `predict_window`.

    Args:
        method: the model's method.
        params: the model's weights.
        calibration: the correction of σ, if any.
        precision: "auto", "float32" or "bfloat16".
        step_count: the number of solver steps per sample.
        batch_size: the number of windows per device and call.
        is_small: whether a CPU should run several calls concurrently.

    Returns:
        A function from a stream of (label, (window, scales)) to a stream of (label, posterior).
    """

    def predict_item(params: PyTree, item: tuple[Window, IntensityScales]) -> Posterior:
        window, scales = item
        window = window._replace(key=jax.random.wrap_key_data(window.key, impl="threefry2x32"))
        return predict_window(method, params, window, scales, step_count, calibration, precision)

    return DeviceMap(predict_item, params, batch_size, is_small)
