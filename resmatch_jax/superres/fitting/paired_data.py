"""Training data from acquired pairs of input and target images."""

import functools
import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Array, PRNGKeyArray

from resmatch_jax.data.image import Image
from resmatch_jax.datasets.crops import PairCropSampler
from resmatch_jax.datasets.pairs import ImagePair, Sources, compute_median_offset, match_pairs
from resmatch_jax.datasets.pipeline import CropPipeline, resolve_cache_bytes
from resmatch_jax.datasets.source import LazyPlane, PairSource, PlaneRecord
from resmatch_jax.inference.tiling import Region, Tile, scale_region
from resmatch_jax.preprocessing.intensity import ChannelStatistics, Normalization
from resmatch_jax.superres.config import Config
from resmatch_jax.superres.fitting.training_data import (
    build_data_record,
    get_min_max,
    split_train_validation,
    validate_image_size,
)
from resmatch_jax.superres.metadata import FixedNormalization, ModelMetadata
from resmatch_jax.superres.methods.registry import build_method
from resmatch_jax.superres.scoring.plane_prediction import PlanePair, list_plane_pairs


def _pool_normalization(channels: Sequence[ChannelStatistics], centers_on_mean: bool) -> Normalization:
    means, stds, dark_levels = np.array([(channel.mean, channel.std, channel.dark_level) for channel in channels]).T
    offset = means.mean() if centers_on_mean else np.median(dark_levels)
    return Normalization(float(offset), float(np.sqrt(np.mean(stds**2) + means.var())))


def _read_loss_mask(plane: PlanePair, region: Region) -> np.ndarray:
    """Return the input pixels of `region` whose target pixels are all valid."""
    scale = plane.scale
    margin = (
        math.ceil(max(map(abs, plane.offset)) / scale) + 2
    )  # by which `compute_valid_mask` dilates, in input pixels
    window = tuple(
        slice(max(span.start - margin, 0), min(span.stop + margin, size))
        for span, size in zip(region, plane.shape, strict=True)
    )
    mask = plane.crop(*window).compute_valid_mask()[scale_region(Tile(window, region).core_in_window, scale)]
    return np.logical_and.reduce([mask[row::scale, column::scale] for row, column in np.ndindex(scale, scale)])


def _create_record(plane: PlanePair, units: FixedNormalization) -> PlaneRecord:
    """Return a lazily read view of `plane`, standardized and with its invalid pixels filled."""

    def create_view(
        image: Image, statistics: ChannelStatistics | None, normalization: Normalization, bounds: Region
    ) -> LazyPlane:
        masked = statistics if statistics and statistics.has_invalid_pixels else None
        top, left = bounds[0].start, bounds[1].start

        def read_region(region: Region) -> np.ndarray:
            rows = slice(top + region[0].start, top + region[0].stop)
            columns = slice(left + region[1].start, left + region[1].stop)
            if masked:
                return normalization.normalize(masked.read_block(image, plane.plane, (rows, columns)).filled)
            return normalization.normalize(image.read(**plane.plane, Y=rows, X=columns))

        return LazyPlane([span.stop - span.start for span in bounds], read_region)

    return PlaneRecord(
        create_view(plane.input, plane.input_statistics, units.input, plane.region),
        create_view(plane.target, plane.target_statistics, units.target, scale_region(plane.region, plane.scale)),
        plane.offset,
        LazyPlane(plane.shape, functools.partial(_read_loss_mask, plane), bool) if plane.has_invalid_pixels else None,
    )


class PairedData:
    """Implements `TrainingData` for pairs. The model's results have the targets' units."""

    def __init__(self, pairs: Sequence[ImagePair], config: Config) -> None:
        self._config = config
        self.crop_scale = scale = pairs[0].scale
        self._splits = training, validation = split_train_validation(pairs, config.data.validation_share)
        used_pairs = [pair for pair, _ in training + validation]
        for pair in used_pairs:
            validate_image_size(pair.input, 1)
        training_inputs = [channel for pair, _ in training for channel in pair.input_statistics]
        training_targets = [channel for pair, _ in training for channel in pair.target_statistics]
        all_inputs = [channel for pair in used_pairs for channel in pair.input_statistics]
        centers_on_mean = build_method(ModelMetadata(config.network, scale)).centers_on_mean
        self._normalization = FixedNormalization(
            _pool_normalization(training_inputs, centers_on_mean),
            _pool_normalization(training_targets, centers_on_mean),
            get_min_max([channel.mean for channel in all_inputs]),
            get_min_max([channel.std for channel in all_inputs]),
        )
        pixel_sizes = [
            size for pair in used_pairs if (size := pair.input.pixel_size or (pair.target.pixel_size or 0) * scale)
        ]
        offset = compute_median_offset([pair for pair, _ in training])
        self.metadata = ModelMetadata(
            config.network, scale, offset, self._normalization, get_min_max(pixel_sizes) if pixel_sizes else None
        )
        training_names, validation_names = ([pair.name for pair, _ in split] for split in self._splits)
        self.data_record = build_data_record(training_names, validation_names, all_inputs + training_targets)

    def _get_plane_pairs(self, validation: bool) -> list[PlanePair]:
        return [
            plane.crop(row_range.to_slice(pair.input.get_size("Y"), 1), slice(0, pair.input.get_size("X")))
            for pair, row_range in self._splits[validation]
            for plane in list_plane_pairs(pair, self.metadata.offset)
        ]

    def _list_records(self, validation: bool) -> tuple[list[PlaneRecord], tuple[float, float]]:
        """Return the planes of one split, and the offset to which their crops are registered."""
        planes = self._get_plane_pairs(validation)
        return [_create_record(plane, self._normalization) for plane in planes], self.metadata.offset

    def make_batch_function(self, patch_size: int, validation: bool) -> CropPipeline:
        records, offset = self._list_records(validation)
        # The validation crops are read only once.
        source = PairSource(records, 0 if validation else resolve_cache_bytes(self._config.data.cache_gigabytes))
        return CropPipeline.from_source(source, self.crop_scale, offset, patch_size, self._config.data.augment)

    def make_crop_sampler(self, patch_size: int, validation: bool) -> PairCropSampler:
        """Return the sampler of single crops of one split."""
        return self.make_batch_function(patch_size, validation).sampler

    def prepare_pair(self, key: PRNGKeyArray, example: dict[str, Array]) -> dict[str, Array]:
        return {name: example[name] for name in ("observed", "target", "weight")}

    def get_calibration_pairs(self, count: int) -> list[PlanePair]:
        return self._get_plane_pairs(validation=True)


def load_paired_data(
    input: Sources,
    target: Sources,
    config: Config,
    axes: str | None = None,
    pixel_size: float | None = None,
    across_hosts: bool = False,
) -> PairedData:
    """Match and measure pairs. With `across_hosts`, all hosts call it, and divide pairs that exceed the cache."""
    max_bytes = resolve_cache_bytes(config.data.cache_gigabytes) if across_hosts else math.inf
    return PairedData(
        match_pairs(input, target, axes, pixel_size, require_distinct=True, max_bytes_per_host=max_bytes), config
    )
