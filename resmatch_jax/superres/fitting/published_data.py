"""Training on one of the authors' subsets, from its directory or from TFDS."""

import dataclasses
import functools
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import grain

from resmatch_jax.data.files import find_images
from resmatch_jax.data.image import ArrayLike, Image
from resmatch_jax.datasets.pairs import ImagePair
from resmatch_jax.datasets.source import LazyPlane, PlaneRecord
from resmatch_jax.errors import UserError
from resmatch_jax.preprocessing.binning import BinnedPlane, find_block_aligned_region
from resmatch_jax.preprocessing.intensity import Normalization, measure_channels
from resmatch_jax.published.subsets import SCALE
from resmatch_jax.published.two_plane import (
    SPLIT_BY_DIRECTORY,
    TFDS_PREFIX,
    TwoPlaneImage,
    is_subset_directory,
    read_two_plane_image,
)
from resmatch_jax.runtime.threads import map_concurrently
from resmatch_jax.storage.paths import PathLike, as_path, get_natural_sort_key
from resmatch_jax.superres.config import Config
from resmatch_jax.superres.fitting.paired_data import PairedData
from resmatch_jax.superres.metadata import ModelMetadata
from resmatch_jax.superres.methods.registry import build_method

_DIRECTORY_NAMES = ("train_crop", "val_crop")
# A camera pixel is centered on the first of its two copies.
_STORED_OFFSET = (-0.5, -0.5)
_RECENT_IMAGE_COUNT = 16  # at least one per reader thread, so that the two planes of a crop need one read


class _PublishedPair(NamedTuple):
    pair: ImagePair
    stored_input: ArrayLike  # upsampled to the target's size


def is_published_dataset(data: PathLike) -> bool:
    """Return whether `data` names one of the authors' subsets."""
    return os.fspath(data).startswith(TFDS_PREFIX) or is_subset_directory(as_path(data))


def load_published_data(data: PathLike, config: Config, pixel_size: float | None = None) -> PairedData:
    """Load train_crop/ for training, and val_crop/ for validation and calibration. Only the latter is preloaded."""
    is_upsampled = build_method(ModelMetadata(config.network, SCALE)).get_tiling_spec(0).repeat_factor == SCALE
    splits = [_measure_split(data, directory_name, is_upsampled, pixel_size) for directory_name in _DIRECTORY_NAMES]
    if is_upsampled:
        return StoredPairs(splits, config)
    return PairedData([pair for split in splits for pair, _ in split], config)


class StoredPairs(PairedData):
    """The inputs as they are stored, upsampled, for a network that repeats pixels. Its model also takes raw images."""

    def __init__(self, splits: list[list[_PublishedPair]], config: Config) -> None:
        super().__init__([pair for split in splits for pair, _ in split], config)
        self._stored_splits, self.crop_scale = splits, 1

    def _list_records(self, validation: bool) -> tuple[list[PlaneRecord], tuple[float, float]]:
        def standardize_plane(plane: ArrayLike, normalization: Normalization) -> LazyPlane:
            return LazyPlane(plane.shape, lambda region: normalization.normalize(plane[region]))

        units = self._normalization
        return [
            PlaneRecord(
                standardize_plane(stored_input, units.input),
                standardize_plane(pair.target.data, units.target),
                _STORED_OFFSET,
            )
            for pair, stored_input in self._stored_splits[validation]
        ], _STORED_OFFSET


def _measure_split(
    data: PathLike, directory_name: str, is_upsampled: bool, pixel_size: float | None
) -> list[_PublishedPair]:
    images, split = _open_images(data, directory_name), SPLIT_BY_DIRECTORY[directory_name]
    images = images if is_upsampled else images.map(_crop_to_block_grid)
    read_image = functools.lru_cache(_RECENT_IMAGE_COUNT)(images.__getitem__)

    def measure_image(index: int) -> _PublishedPair:
        image = read_image(index)
        pair = image.to_pair(split, pixel_size)
        if is_upsampled:
            pair = dataclasses.replace(pair, input_statistics=measure_channels(Image(image.input, "YX")))
        if split == "train":
            return _make_lazy_pair(pair, functools.partial(read_image, index))
        return _PublishedPair(pair, image.input)

    pairs = map_concurrently(measure_image, range(len(images)))
    if os.fspath(data).startswith(TFDS_PREFIX):  # in the directory's order, so that both give the same training run
        pairs.sort(key=lambda published: get_natural_sort_key(f"{published.pair.name}.tif"))
    return pairs


def _make_lazy_pair(pair: ImagePair, read_image: Callable[[], TwoPlaneImage]) -> _PublishedPair:
    """Return `pair` with planes that call `read_image` on every access instead of retaining their pixels."""
    observed = LazyPlane(pair.input.shape, lambda region: BinnedPlane(read_image().input)[region])
    target = LazyPlane(pair.target.shape, lambda region: read_image().target[region])
    lazy_pair = dataclasses.replace(
        pair, input=dataclasses.replace(pair.input, data=observed), target=dataclasses.replace(pair.target, data=target)
    )
    return _PublishedPair(lazy_pair, LazyPlane(pair.target.shape, lambda region: read_image().input[region]))


def _crop_to_block_grid(image: TwoPlaneImage) -> TwoPlaneImage:
    region = find_block_aligned_region(image.input)
    return image._replace(target=image.target[region], input=image.input[region])


def _open_images(data: PathLike, directory_name: str) -> grain.MapDataset:
    """Return a dataset of `TwoPlaneImage`s, each of which is read when it is indexed."""
    if not os.fspath(data).startswith(TFDS_PREFIX):
        return grain.MapDataset.source(find_images(as_path(data) / directory_name)).map(read_two_plane_image)
    try:
        from resmatch_jax.published.tfds_builder import dataset
    except ImportError as error:
        raise UserError(
            f"{data}: tensorflow-datasets cannot be loaded ({error}), and on Windows it is not available. "
            "Run 'resmatch download SUBSET --out DIR', and pass --data DIR/SUBSET."
        ) from error

    def decode_record(record: dict[str, Any]) -> TwoPlaneImage:
        stem = record["name"].decode()
        return TwoPlaneImage(stem, f"{data} ({directory_name}/{stem})", record["target"], record["input"])

    return dataset(os.fspath(data).removeprefix(TFDS_PREFIX), directory_name).map(decode_record)
