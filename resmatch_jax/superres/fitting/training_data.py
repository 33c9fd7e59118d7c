"""The `TrainingData` protocol, and the split into training and validation images."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from jaxtyping import Array, PRNGKeyArray

from resmatch_jax.data.image import Image
from resmatch_jax.datasets.crops import BatchFunction
from resmatch_jax.datasets.pairs import ImagePair, NamedImage
from resmatch_jax.errors import UserError
from resmatch_jax.preprocessing.intensity import ChannelStatistics
from resmatch_jax.superres.metadata import ModelMetadata
from resmatch_jax.superres.scoring.plane_prediction import PlanePair

MIN_INPUT_SIZE = 16  # input pixels
MAX_VALIDATION_IMAGE_COUNT = 16


class TrainingData(Protocol):
    """A source of training crops, validation crops and calibration pairs."""

    metadata: ModelMetadata
    crop_scale: int  # the model's scale, or 1 if the stored inputs are upsampled already
    data_record: dict[str, object]  # identifies the images, which must not change when a run resumes

    def make_batch_function(self, patch_size: int, validation: bool) -> BatchFunction:
        """Return the batches of one split, whose input crops have `patch_size` pixels along each side."""

    def prepare_pair(self, key: PRNGKeyArray, example: dict[str, Array]) -> dict[str, Array]:
        """Convert one row of a batch, on the device, to a standardized `observed`, `target` and `weight`."""

    def get_calibration_pairs(self, count: int) -> list[PlanePair]:
        """Return validation planes that suffice for `count` calibration crops."""


@dataclass(frozen=True)
class RowRange:
    """The rows of an image between two fractions of its height."""

    start: float = 0.0
    stop: float = 1.0

    def to_slice(self, input_height: int, scale: int) -> slice:
        """Return the rows on a grid that is `scale` times as fine as the input's."""
        return slice(round(self.start * input_height) * scale, round(self.stop * input_height) * scale)


def split_train_validation[Item: (NamedImage, ImagePair)](
    items: Sequence[Item], validation_fraction: float
) -> tuple[list[tuple[Item, RowRange]], list[tuple[Item, RowRange]]]:
    """Split by `val` directories if there are any, and otherwise evenly. Images in `test` directories are omitted."""
    candidates = [item for item in items if item.split != "test"]
    if not candidates:
        raise UserError("All images are in 'test' directories, which are never trained on. Pass training images.")
    validation_indices = {index for index, item in enumerate(candidates) if item.split == "val"}
    if len(candidates) == 1:  # the only image is split into two strips
        return [(candidates[0], RowRange(stop=0.75))], [(candidates[0], RowRange(start=0.75))]
    if not 0 < len(validation_indices) < len(candidates):
        count = int(
            np.clip(
                round(validation_fraction * len(candidates)), 1, min(MAX_VALIDATION_IMAGE_COUNT, len(candidates) - 1)
            )
        )
        validation_indices = {int((rank + 0.5) * len(candidates) / count) for rank in range(count)}
    training, validation = (
        [(item, RowRange()) for index, item in enumerate(candidates) if (index in validation_indices) == is_validation]
        for is_validation in (False, True)
    )
    return training, validation


def validate_image_size(image: Image, scale: int) -> None:
    """Raise `UserError` if `image`, which is `scale` times the input's size, is too small to train on."""
    if min(image.plane_shape) < MIN_INPUT_SIZE * scale:
        axis = "YX"[int(np.argmin(image.plane_shape))]
        raise UserError(
            f"{image.source} has only {image.get_size(axis)} pixels along {axis}, and training needs "
            f"{MIN_INPUT_SIZE * scale}. Remove it, or correct its axes with --axes."
        )


def build_data_record(
    training: Sequence[str], validation: Sequence[str], channels: Sequence[ChannelStatistics]
) -> dict[str, object]:
    """Return the part of `run.json` that identifies the images, from their names and their channels' digests."""
    digest = hashlib.sha256("".join(channel.digest for channel in channels).encode()).hexdigest()[:16]
    return {"training_fields": len(training), "validation_fields": list(validation), "pixels": digest}


def get_min_max(values: Sequence[float]) -> tuple[float, float]:
    """Return the range of `values`."""
    return min(values), max(values)
