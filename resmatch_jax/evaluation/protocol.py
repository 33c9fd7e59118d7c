"""ResMatching's metrics on a set of planes. A metric that cannot be computed is None, and the reason is recorded."""

import copy
import logging
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from jaxtyping import Float

from resmatch_jax.errors import UserError
from resmatch_jax.evaluation.backbones import Backbone, load_backbone
from resmatch_jax.evaluation.fid import Gaussian, InceptionFeatures, compute_frechet_distance
from resmatch_jax.evaluation.frc import compute_frc_resolution
from resmatch_jax.evaluation.lpips import Lpips
from resmatch_jax.evaluation.micro_ssim import MIN_IMAGE_SIZE, micro_ms_ssim
from resmatch_jax.storage.paths import PathLike

logger = logging.getLogger(__name__)

CROP_SIZE = 64
MAX_FITTED_PIXELS = 2**25  # MicroMS-SSIM is fitted to the entire set, so all planes stay in memory
_MIN_VALID_CROP_FRACTION = 0.95

Crops = Float[np.ndarray, "n 64 64"]
Scores = dict[str, float | None]


@dataclass(frozen=True)
class ScoringOptions:
    """The metrics to compute (`"paper"` adds LPIPS and FID), and the pretrained networks that they use."""

    metrics: Literal["basic", "paper"] = "basic"
    lpips_backbone: Literal["alexnet", "vgg16"] = "alexnet"
    fid_backbone: Literal["inception-2015", "inception-torchvision"] = "inception-2015"


def split_into_crops(plane: np.ndarray, crop_size: int = CROP_SIZE) -> Crops:
    """Tile an (h, w) plane from its origin, and return the complete tiles as (n, crop_size, crop_size)."""
    row_count, column_count = (size // crop_size for size in plane.shape)
    tiles = plane[: row_count * crop_size, : column_count * crop_size]
    return tiles.reshape(row_count, crop_size, column_count, crop_size).swapaxes(1, 2).reshape(-1, crop_size, crop_size)


def normalize_min_max(crops: Crops) -> Crops:
    """Scale each crop to the range [0, 1]. A constant crop becomes 0."""
    minimum, data_range = crops.min((1, 2), keepdims=True), np.ptp(crops, (1, 2), keepdims=True)
    return (crops - minimum) / np.where(data_range > 0, data_range, 1)


def average_scores(values: Iterable[float | None]) -> float | None:
    """Return the mean of the values that are not None, or None if there are none."""
    defined = [value for value in values if value is not None]
    return float(np.mean(defined)) if defined else None


class Scorer:
    """Accumulates planes with `add_plane`, and scores them with `compute_scores`.

    Args:
        options: the metrics to compute.
        reference: the planes whose crops are FID's reference distribution.
        backbones: a directory of pretrained weights. By default they are downloaded on first use.
    """

    def __init__(
        self, options: ScoringOptions, reference: Iterable[np.ndarray] | None = None, backbones: PathLike | None = None
    ) -> None:
        self._options, self._backbones = options, backbones
        self._missing: dict[str, str] = {}
        self._rows: list[Scores] = []
        self._stored_planes: list[list[np.ndarray]] = []  # per plane: the mask, the truth, the mean, the first sample
        self._mean_features: list[np.ndarray] = []
        self._lpips = self._inception = None
        if options.metrics != "paper":
            return
        self._lpips = self._load_network("lpips", Lpips, options.lpips_backbone)
        crops = np.concatenate([np.empty((0, CROP_SIZE, CROP_SIZE), "f4"), *map(split_into_crops, reference or ())])
        if len(crops) < 2:
            self._record_missing_metric(
                "fid",
                f"It requires at least 2 reference crops of {CROP_SIZE}×{CROP_SIZE} pixels, got {len(crops)}. "
                "Pass a directory of training targets as --fid-reference.",
            )
        elif inception := self._load_network("fid", InceptionFeatures, options.fid_backbone):
            self._inception, self._reference = inception, Gaussian.from_features(inception(normalize_min_max(crops)))

    def copy(self) -> "Scorer":
        """Return an independent scorer that shares the networks and the reference, which are slow to prepare."""
        other = copy.copy(self)
        other._missing, other._rows = dict(self._missing), list(self._rows)
        other._stored_planes, other._mean_features = list(self._stored_planes), list(self._mean_features)
        return other

    def add_plane(
        self, truth: np.ndarray, mean: np.ndarray, samples: np.ndarray, valid_mask: np.ndarray | None = None
    ) -> None:
        """Add one plane to the set.

        Args:
            truth: the reference, of shape (h, w).
            mean: the point estimate, of shape (h, w).
            samples: posterior samples of shape (n, h, w). n may be 0.
            valid_mask: a boolean (h, w) array that is False at the pixels to exclude.
        """
        mask = np.broadcast_to(True, truth.shape) if valid_mask is None else valid_mask
        row: Scores = {"frc_resolution": compute_frc_resolution(mean, truth)}
        if len(samples):
            row["sample_frc_resolution"] = compute_frc_resolution(samples[0], truth)
        self._store_planes([mask, truth, mean, *samples[:1].copy()])
        if self._options.metrics == "paper":
            is_valid = split_into_crops(mask).mean((1, 2)) >= _MIN_VALID_CROP_FRACTION
            truth_crops, mean_crops, *sample_crops = (split_into_crops(x)[is_valid] for x in (truth, mean, *samples))
            row |= self._compute_perceptual_scores(truth_crops, mean_crops, sample_crops)
        self._rows.append(row)

    def compute_scores(self) -> tuple[dict[str, Any], list[Scores]]:
        """Score the planes that were added. The scores of single samples have the prefix `sample_`.

        Returns:
            The scores of the set, with the backbones' labels and, under `missing`, the reason for each None; and
            the scores of each plane.
        """
        rows = [dict(row) for row in self._rows]
        names = ["micro_ms_ssim", "sample_micro_ms_ssim"][: 1 + all("sample_frc_resolution" in row for row in rows)]
        columns: list[Any] = [[None] * len(rows)] * len(names)
        if self._stored_planes:
            masks, truths, *predictions = zip(*self._stored_planes, strict=False)
            with ThreadPoolExecutor(2) as pool:  # each call is single-threaded
                columns = list(pool.map(lambda planes: micro_ms_ssim(planes, truths, masks), predictions))
        for name, values in zip(names, columns, strict=True):
            for row, value in zip(rows, values, strict=True):
                row[name] = value
        scores: dict[str, Any] = {name: average_scores(row.get(name) for row in rows) for name in rows[0]}
        if self._options.metrics == "paper":
            scores |= {
                "fid": self._compute_fid(np.concatenate(self._mean_features or [np.empty(0)])),
                "lpips_backbone": self._lpips.label if self._lpips else self._options.lpips_backbone,
                "fid_backbone": self._inception.label if self._inception else self._options.fid_backbone,
            }
        for name, value in scores.items():
            if value is None and name.removeprefix("sample_") not in self._missing:
                self._record_missing_metric(
                    name, f"The planes have too few {CROP_SIZE}×{CROP_SIZE} crops with signal. Pass larger images."
                )
        return scores | {"missing": dict(self._missing)}, rows

    def _load_network[Network](self, metric: str, build: Callable[[Backbone], Network], name: str) -> Network | None:
        try:
            return build(load_backbone(name, self._backbones))
        except UserError as error:
            self._record_missing_metric(metric, str(error))
            return None

    def _record_missing_metric(self, metric: str, reason: str) -> None:
        self._missing[metric] = reason
        if self._options.metrics == "paper":
            logger.warning(f"{metric} is missing: {reason}")

    def _store_planes(self, planes: list[np.ndarray]) -> None:
        if "micro_ms_ssim" in self._missing:
            return
        self._stored_planes.append(planes)
        if min(planes[0].shape) < MIN_IMAGE_SIZE:
            reason = f"It requires planes of at least {MIN_IMAGE_SIZE} pixels per axis. Pass larger images."
        elif sum(mask.size for mask, *_ in self._stored_planes) > MAX_FITTED_PIXELS:
            reason = f"It is fitted to at most {MAX_FITTED_PIXELS:,} pixels in total. Pass fewer or smaller images."
        else:
            return
        self._record_missing_metric("micro_ms_ssim", reason)
        self._stored_planes.clear()

    def _compute_perceptual_scores(self, truth: Crops, mean: Crops, samples: list[Crops]) -> Scores:
        """As in the authors' code, score the mean on all crops, and the samples on crops whose truth has signal."""
        if self._inception and len(mean):
            self._mean_features.append(self._inception(normalize_min_max(mean)))
        has_signal, distances = truth.max((1, 2)) > 0, np.empty((1 + len(samples), 0))
        if self._lpips and len(truth):
            distances = self._lpips(*map(normalize_min_max, [truth, mean, *samples]))
        row = {"lpips": average_scores(distances[0])}
        if samples:
            row["sample_lpips"] = average_scores(distances[1:, has_signal].ravel()) if distances.size else None
            row["sample_fid"] = None
            if self._inception:
                features = (self._inception(normalize_min_max(crops[has_signal])) for crops in samples)
                row["sample_fid"] = average_scores(map(self._compute_fid, features))
        return row

    def _compute_fid(self, features: np.ndarray) -> float | None:
        if len(features) < 2:
            return None
        return compute_frechet_distance(Gaussian.from_features(features), self._reference)
