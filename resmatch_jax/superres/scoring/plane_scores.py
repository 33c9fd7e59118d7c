"""The fidelity and uncertainty scores of one plane."""

from dataclasses import dataclass

import numpy as np

from resmatch_jax.evaluation import metrics, sample_metrics
from resmatch_jax.evaluation.protocol import Scores
from resmatch_jax.superres.scoring.plane_prediction import PlanePrediction

BOX_SIZES = (4, 16, 64)  # in result pixels
_MAX_RANKED_PIXELS = 2**21


@dataclass(frozen=True)
class EvaluatedPlane:
    """One method's result for one plane. All arrays are on the target's grid.

    Attributes:
        name: the image's name and the plane's index.
        prediction: the mean and the samples, in the target's units, with the target and the valid mask.
        std: the calibrated σ in the target's units, or None if the method has no uncertainty.
        interpolation: the cubic interpolation of the input, or None if there is no input.
    """

    name: str
    prediction: PlanePrediction
    std: np.ndarray | None
    interpolation: np.ndarray | None

    def sample_valid_indices(self, max_count: int) -> np.ndarray:
        """Return the flat indices of all valid pixels, or of a reproducible random subset of about `max_count`."""
        mask = self.prediction.valid_mask
        valid_count = np.count_nonzero(mask)
        if valid_count > max_count:
            mask = mask & (np.random.default_rng(0).random(mask.shape, np.float32) < max_count / valid_count)
        return np.flatnonzero(mask)


def score_plane(plane: EvaluatedPlane) -> Scores:
    """Return the scores of `plane` over its valid pixels, by their keys in `metrics.json`."""
    prediction = plane.prediction
    scores = _score_point_estimate(prediction.mean, prediction, "")
    if plane.interpolation is not None:
        scores |= _score_point_estimate(plane.interpolation, prediction, "interpolation_")
    if plane.std is not None:
        scores |= _score_std(plane, plane.std)
    if len(prediction.samples):
        scores |= _score_samples(prediction)
    return scores


def _select_valid(values: np.ndarray, prediction: PlanePrediction) -> np.ndarray:
    return values if prediction.valid_mask.all() else values[prediction.valid_mask]


def _score_point_estimate(estimate: np.ndarray, prediction: PlanePrediction, prefix: str) -> Scores:
    truth, mask = prediction.truth, prediction.valid_mask
    valid_truth = _select_valid(truth, prediction)
    gain, offset = metrics.fit_affine(_select_valid(estimate, prediction), valid_truth)
    fitted = gain * estimate
    fitted += offset
    np.copyto(fitted, truth, where=~mask)
    return {
        f"{prefix}psnr": metrics.psnr(_select_valid(fitted, prediction), valid_truth),
        f"{prefix}ssim": metrics.ssim(fitted, truth, mask),
        f"{prefix}mae": sample_metrics.compute_crps(fitted[None], truth, mask),
    }


def _score_std(plane: EvaluatedPlane, std: np.ndarray) -> Scores:
    prediction, indices = plane.prediction, plane.sample_valid_indices(_MAX_RANKED_PIXELS)
    error = prediction.error
    ause, brightness_ause = metrics.compute_ause(*(x.ravel()[indices] for x in (error, std, prediction.mean)))
    error, std, raw_std = (_select_valid(values, prediction) for values in (error, std, prediction.raw_std))
    return {
        "coverage_68": metrics.compute_coverage(error, std, 1.0),
        "coverage_95": metrics.compute_coverage(error, std),
        "raw_coverage_95": metrics.compute_coverage(error, raw_std),
        "ranking_error": ause,
        "brightness_ranking_error": brightness_ause,
    }


def _score_samples(prediction: PlanePrediction) -> Scores:
    samples, mask = prediction.samples, prediction.valid_mask
    truth, mean = _select_valid(prediction.truth, prediction), _select_valid(prediction.mean, prediction)
    variance = np.mean([metrics.compute_mean_squared_error(_select_valid(x, prediction), mean) for x in samples])
    squared_error = metrics.compute_mean_squared_error(mean, truth)
    scores: Scores = {
        "sample_psnr": metrics.range_invariant_psnr(_select_valid(samples[0], prediction), truth),
        "spread": float(np.sqrt(variance / squared_error)) if squared_error else None,
    }
    if len(samples) > 1:
        scores["crps"] = sample_metrics.compute_crps(samples, prediction.truth, mask)
        for size in BOX_SIZES:
            scores[f"box_{size}_coverage_95"] = sample_metrics.compute_box_coverage(
                samples, prediction.truth, size, mask
            )
    return scores
