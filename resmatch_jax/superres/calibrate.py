"""The `calibrate` command: fit a model's σ to its errors on held-out pairs."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from resmatch_jax.artifacts import model_directory
from resmatch_jax.datasets.pairs import Sources, compute_median_offset, match_pairs
from resmatch_jax.errors import UserError
from resmatch_jax.inference.calibration import fit_calibration, fit_proportional_calibration
from resmatch_jax.storage.locks import lock_directory
from resmatch_jax.storage.paths import PathLike
from resmatch_jax.superres.config import PredictOptions
from resmatch_jax.superres.metadata import MODEL_KIND
from resmatch_jax.superres.model import Model, load, resolve_predict_options
from resmatch_jax.superres.scoring.plane_prediction import (
    PlanePair,
    PlanePrediction,
    list_plane_pairs,
    predict_plane_pair,
    validate_pairs,
)

MAX_CROP_COUNT = 1024


def fit_model_calibration(model: Model, planes: Sequence[PlanePair], crop_count: int, options: PredictOptions) -> Model:
    """Return `model` with the calibration that fits up to `crop_count` random crops, or `model` if none is usable."""
    method, rng = model.get_method(options.precision), np.random.default_rng(0)
    _, crop_size = method.get_calibration_crop_limits()
    crop_count = min(crop_count, sum(max(round(np.prod(plane.shape) / crop_size**2), 1) for plane in planes))
    stds, errors = [], []
    for index in np.resize(rng.permutation(len(planes)), crop_count).tolist():
        plane = planes[index]
        starts = [int(rng.integers(max(size - crop_size, 0) + 1)) for size in plane.shape]
        spans = (slice(start, min(start + crop_size, size)) for start, size in zip(starts, plane.shape, strict=True))
        prediction = predict_plane_pair(model, plane.crop(*spans), options)
        valid_mask, unit = prediction.valid_mask, prediction.intensity_scale
        if unit and valid_mask.any() and (model.description.units or _has_sufficient_variance(prediction)):
            stds.append(prediction.raw_std[valid_mask][::3] / unit)
            errors.append(prediction.error[valid_mask][::3] / unit)
    if not stds:
        return model
    # An intercept in the channel's units would let a bright region change σ everywhere.
    fit = fit_proportional_calibration if method.is_equivariant and not model.description.units else fit_calibration
    calibration = fit(np.concatenate(stds), np.concatenate(errors))
    return Model(dataclasses.replace(model.description, calibration=calibration), model.params, model.name)


def _has_sufficient_variance(prediction: PlanePrediction) -> bool:
    """If the mean explains little of the target's variance, the fitted gain is unknown, and so is the error's unit."""
    return bool(prediction.mean[prediction.valid_mask].var() > 0.2 * prediction.truth[prediction.valid_mask].var())


def calibrate(
    model: PathLike | Model,
    input: Sources,
    target: Sources,
    *,
    out: PathLike | None = None,
    crops: int | None = None,
    axes: str | None = None,
    pixel_size: float | None = None,
    **options: Any,
) -> Model:
    """Calibrate a model's σ on pairs that it was not trained on.

    Args:
        model: A model, its directory or its name. Without `out`, a directory's calibration is replaced.
        input: The degraded images, as directories, files or arrays.
        target: The reference images, paired with the inputs by name.
        out: A new directory for the calibrated copy.
        crops: The maximum number of crops to predict. The default depends on the network.
        axes: Letters of TCZYX in stored order. They override the files'.
        pixel_size: The inputs' pixel size in µm. It overrides the files'.
        **options: Fields of `PredictOptions`.

    Returns:
        The calibrated model.
    """
    original, settings = load(model), resolve_predict_options(**options)
    directory = None if isinstance(model, Model) else model_directory.resolve_model_path(model)
    if out is None and directory is not None and model_directory.is_shipped(directory):
        raise UserError(f"{model}: a shipped model cannot be changed. Pass --out, a directory for the calibrated copy.")
    if out is not None and model_directory.model_exists(out):
        raise UserError(f"{out}: already holds a model. Specify another --out.")
    if crops is not None and not 1 <= crops <= MAX_CROP_COUNT:
        raise UserError(f"--crops must be from 1 to {MAX_CROP_COUNT}, got {crops}.")
    pairs = match_pairs(input, target, axes, pixel_size)
    validate_pairs(original, pairs, settings)
    offset = compute_median_offset(pairs)
    planes = [plane for pair in pairs for plane in list_plane_pairs(pair, offset)]
    crop_count = crops or original.get_method(settings.precision).get_calibration_crop_limits()[0]
    calibrated = fit_model_calibration(original, planes, crop_count, settings)
    if calibrated is original:
        raise UserError(
            f"{pairs[0].target.source}: the model's results explain less than 20% of the targets' variance. "
            "Train on such pairs with resmatch train --init."
        )
    if out is not None:
        calibrated.save(out)
    elif directory is not None:
        with lock_directory(directory):
            model_directory.save_model(directory, MODEL_KIND, calibrated.description, None)
    return calibrated
