"""The images that another method predicted, matched with their targets."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from resmatch_jax.data.files import Source, as_list, find_images, get_stem
from resmatch_jax.data.image import Image
from resmatch_jax.data.readers import read_series
from resmatch_jax.data.readers.series import UNKNOWN_AXIS, Series
from resmatch_jax.datasets.pairs import ImagePair, Sources
from resmatch_jax.errors import UserError
from resmatch_jax.evaluation.metrics import fit_affine
from resmatch_jax.preprocessing.registration import register_images
from resmatch_jax.storage.paths import as_path, casefold_name
from resmatch_jax.superres.scoring.plane_prediction import PlanePair, PlanePrediction

logger = logging.getLogger(__name__)

_MAX_UNREPORTED_SHIFT = 0.4  # in target pixels: a half-pixel shift is reported, and the error of the measurement is not


@dataclass(frozen=True)
class ExternalPrediction:
    """The images for one target. `estimate` is a point estimate, or a stack of samples if it has an S axis."""

    estimate: Image
    std: Image | None = None
    samples: Image | None = None

    @property
    def has_uncertainty(self) -> bool:
        return self.std is not None or (self.samples or self.estimate).get_size("S") > 1

    def read_plane(self, pair: PlanePair) -> PlanePrediction:
        """Read the plane of `pair`, and map it to the target's units by a least-squares gain and offset.

        Returns:
            The prediction. Its `observed` is empty, and without `has_uncertainty` its `raw_std` is 0.
        """
        truth, valid_mask = pair.read_target_block().pixels, pair.compute_valid_mask()
        estimates = _read_planes(self.estimate, pair)
        mean = estimates.mean(0)
        if self.samples:
            samples = _read_planes(self.samples, pair)
        else:
            samples = estimates if len(estimates) > 1 else estimates[:0].copy()
        std = np.zeros_like(mean) if len(samples) < 2 else samples.std(0, ddof=1)
        if self.std:
            std = _read_planes(self.std, pair)[0]
        gain, offset = fit_affine(mean[valid_mask], truth[valid_mask]) if valid_mask.any() else (1.0, 0.0)
        background = truth.min(where=valid_mask, initial=truth.max())
        for image in (mean, samples):
            image *= gain
            image += offset
        for image in (mean, samples, truth):
            np.copyto(image, background, where=~valid_mask)
        return PlanePrediction(np.empty((0, 0)), truth, mean, abs(gain) * std, samples, abs(gain), valid_mask)


def match_predictions(sources: Sources, pairs: Sequence[ImagePair]) -> list[ExternalPrediction]:
    """Find and validate the prediction for each target.

    Args:
        sources: files, directories or arrays. The target NAME is matched with the file NAME, or else with the files
            NAME_mean, NAME_std and NAME_samples that `predict` writes. Arrays, and a single file, are matched in order.
        pairs: the pairs whose targets were predicted.

    Returns:
        One prediction per pair.
    """
    source_list = as_list(sources)
    paths = [as_path(source) for source in source_list if isinstance(source, str | os.PathLike)]
    is_single_file = len(pairs) == len(paths) == 1 and find_images(paths, recursive=True) == paths
    if is_single_file or len(paths) < len(source_list):
        if len(source_list) != len(pairs):
            raise UserError(f"Got {len(source_list)} predictions for {len(pairs)} targets. Pass one for each target.")
        ordered = zip(source_list, pairs, strict=True)
        return [ExternalPrediction(_open_prediction(source, pair.target)) for source, pair in ordered]

    files = _index_files_by_name(paths)

    def open_files(pair: ImagePair) -> ExternalPrediction:
        # The second name is that of `predict`'s results for one of several series in a file.
        for name in map(casefold_name, (pair.name, pair.name[: pair.name.rfind("/") + 1] + pair.target.name)):
            if name in files:
                return ExternalPrediction(_open_prediction(files[name], pair.target))
            mean, std, samples = (
                _open_prediction(files[key], pair.target) if (key := f"{name}_{kind}") in files else None
                for kind in ("mean", "std", "samples")
            )
            if mean:
                return ExternalPrediction(mean, std, samples)
        raise UserError(
            f"The target {pair.target.source} has no prediction in {', '.join(map(str, paths))}. "
            f"Name its prediction {pair.target.name}.tif or {pair.target.name}_mean.tif, or remove the target."
        )

    return list(map(open_files, pairs))


def measure_shift(prediction: PlanePrediction) -> tuple[float, float] | None:
    """Return the (y, x) shift from the mean to the target in pixels, or None if the two are uncorrelated."""
    registration = register_images(prediction.mean, prediction.truth)
    return registration.offset if registration.correlation > registration.significance_threshold else None


def summarize_shifts(name: str, shifts: Sequence[tuple[float, float] | None]) -> list[float] | None:
    """Return the median of the measured `shifts`, and log a warning if it lowers the scores of the method `name`."""
    measured = [shift for shift in shifts if shift is not None]
    if not measured:
        logger.warning(f"The predictions in {name} do not correlate with their targets. Check the file names.")
        return None
    median = np.median(measured, axis=0).round(2) + 0.0
    if np.abs(median).max() >= _MAX_UNREPORTED_SHIFT:
        logger.warning(
            f"The predictions in {name} are scored without alignment. Shifting them by (y, x) = "
            f"({median[0]:g}, {median[1]:g}) pixels would align them with their targets."
        )
    return median.tolist()


def _index_files_by_name(roots: Sequence[Path]) -> dict[str, Path]:
    """Return the images in `roots` by the case-folded `ImagePair.name` of a target at the same relative path."""
    files: dict[str, Path] = {}
    for number, root in enumerate(roots, 1):
        prefix = [str(number)] if len(roots) > 1 else []
        for file in find_images(root, recursive=True):
            parents = [] if file == root else [*prefix, *file.relative_to(root).parts[:-1]]
            if (duplicate := files.setdefault(casefold_name("/".join([*parents, get_stem(file)])), file)) != file:
                raise UserError(f"The predictions {duplicate} and {file} have the same name. Rename or remove one.")
    return files


def _open_prediction(source: Source, target: Image) -> Image:
    """Open `source` with the axes of `target`, preceded by S if it is a stack of samples."""
    if isinstance(source, str | os.PathLike):
        description, (series, *other_series) = str(source), read_series(as_path(source))
        if other_series:
            raise UserError(f"{source} holds several images. Save each prediction as a separate file.")
    elif isinstance(source, Image):
        description, series = source.source, Series(source.data, source.axes)
    else:
        description, series = "The prediction array", Series(np.asarray(source), UNKNOWN_AXIS * np.ndim(source))
    series = series.squeeze()
    target_axes = "".join(axis for axis in target.axes if target.get_size(axis) > 1 or axis in "YX")
    # The authors' stacks may have an axis of solver steps after that of the samples.
    leading_axes = ("ST" if target_axes == "YX" else "S")[: max(len(series.axes) - len(target_axes), 0)]
    is_labeled = sorted(series.axes.removeprefix("S")) == sorted(target_axes)
    axes = series.axes if is_labeled else leading_axes + target_axes
    sizes = dict(zip(axes, series.data.shape, strict=False))
    has_extra_channels = "C" in series.axes and "C" not in target_axes
    if len(axes) != len(series.axes) or has_extra_channels or any(sizes[a] != target.get_size(a) for a in target_axes):
        raise UserError(
            f"{description} has shape {series.data.shape}, but its target {target.source} has axes {target.axes} and "
            f"shape {target.shape}. Pass a prediction of the target's shape, or a stack of samples of that shape."
        )
    return Image(series.data, axes, source=description)


def _read_planes(image: Image, pair: PlanePair) -> np.ndarray:
    """Return the plane of `pair` in each sample of `image`, with shape (n, h, w)."""
    last_step = {"T": -1} if image.get_size("T") > pair.target.get_size("T") else {}
    return image.read(**pair.plane | last_step).reshape(-1, *image.plane_shape)
