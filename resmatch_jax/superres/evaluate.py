"""Score a model, or the images that another method predicted, against targets."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy import ndimage
from tqdm.auto import tqdm

from resmatch_jax.config import apply_overrides
from resmatch_jax.data.files import as_list
from resmatch_jax.datasets.pairs import ImagePair, Sources, compute_median_offset, list_named_images, match_pairs
from resmatch_jax.errors import UserError
from resmatch_jax.evaluation.protocol import Scorer, ScoringOptions, average_scores
from resmatch_jax.inference.calibration import compute_reliability_curve
from resmatch_jax.preprocessing.intensity import measure_channels
from resmatch_jax.published.two_plane import load_evaluation_pairs, read_reference_planes
from resmatch_jax.storage.atomic import encode_json
from resmatch_jax.storage.paths import PathLike, as_path
from resmatch_jax.superres.model import Model, load, resolve_predict_options
from resmatch_jax.superres.scoring.external_predictions import match_predictions, measure_shift, summarize_shifts
from resmatch_jax.superres.scoring.output_files import validate_output_directory, write_output_files
from resmatch_jax.superres.scoring.plane_prediction import (
    PlanePrediction,
    list_plane_pairs,
    predict_plane_pair,
    validate_pairs,
)
from resmatch_jax.superres.scoring.plane_scores import EvaluatedPlane, score_plane
from resmatch_jax.superres.scoring.report import Evaluation, PooledPixels, plot_plane, render_evaluation_report

_MAX_POOLED_PIXELS = 2_000_000
_MAX_PLOTTED_PLANES = 4
_MAX_SAMPLE_COUNT = 64
_AFFINE_FIT_NOTE = " Its results were mapped to the targets' units by a gain and an offset."

PlaneCallback = Callable[[PlanePrediction], None]


def evaluate(
    model: PathLike | Model | None = None,
    input: Sources | None = None,
    target: Sources | None = None,
    out: PathLike | None = None,
    *,
    prediction: Sources | None = None,
    on_plane: PlaneCallback | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Score a model on pairs of inputs and targets, or score another method's predictions.

    Args:
        model: a model, its name or its directory. Without `prediction`, the default is `general-2x`.
        input: the degraded images, as files, directories or arrays. With `prediction` and no `model`, they are
            optional, and add the scores of interpolation.
        target: the reference images, with the same names as the inputs.
        out: a directory for `metrics.json` and `report.html`. A user's files are never replaced.
        prediction: images of the targets' shape and names, in any units, or stacks of samples of that shape.
        on_plane: called with the arrays of each plane that is scored.
        **options: the keyword arguments of `Evaluator`.

    Returns:
        The content of `metrics.json`: the scores averaged over the planes, and each plane's scores under `planes`.
        With `prediction` they are the prediction's scores, and those of `model`, if given, are under `model_scores`.
    """
    loaded = load(model) if prediction is None or model is not None else None
    if out is not None:
        validate_output_directory(as_path(out))
    evaluator = Evaluator(input, target, requires_input=loaded is not None, **options)
    if loaded is not None:
        evaluator.validate_model(loaded)
    evaluations = [] if prediction is None else [evaluator.evaluate_prediction(prediction, on_plane, out is not None)]
    if loaded is not None:
        evaluations.append(evaluator.evaluate_model(loaded, on_plane, out is not None))
    return _write_outputs(evaluations, out)


class Evaluator:
    """Pairs and metrics that are prepared once, to score any number of methods.

    Args:
        input: the degraded images.
        target: the reference images.
        requires_input: whether `input` is mandatory, as it is for scoring a model.
        data: instead of `input` and `target`, one of the paper's subsets or any directory of its two-plane files.
        samples: the number of posterior samples that a model draws per plane.
        metrics: "basic", or "paper" to add LPIPS and FID.
        lpips_backbone: "alexnet" or "vgg16".
        fid_backbone: "inception-2015" or "inception-torchvision".
        backbones: a directory of the backbones' weights. By default they are downloaded on first use.
        fid_reference: a directory of training targets, by default the FID crops of `data`.
        axes: the axes of the inputs and targets, if their files do not specify them.
        pixel_size: the inputs' pixel size in µm, instead of the files' value.
        **options: other fields of `PredictOptions`.
    """

    def __init__(
        self,
        input: Sources | None,
        target: Sources | None,
        *,
        requires_input: bool = True,
        data: PathLike | None = None,
        samples: int = 4,
        metrics: str = ScoringOptions.metrics,
        lpips_backbone: str = ScoringOptions.lpips_backbone,
        fid_backbone: str = ScoringOptions.fid_backbone,
        backbones: PathLike | None = None,
        fid_reference: PathLike | None = None,
        axes: str | None = None,
        pixel_size: float | None = None,
        **options: Any,
    ) -> None:
        if samples > _MAX_SAMPLE_COUNT:
            raise UserError(f"--samples must be at most {_MAX_SAMPLE_COUNT} in an evaluation, got {samples}.")
        self._predict_options = resolve_predict_options(samples=samples, **options)
        scoring = {"metrics": metrics, "lpips_backbone": lpips_backbone, "fid_backbone": fid_backbone}
        self._scoring, self._backbones = apply_overrides(ScoringOptions(), scoring, "evaluate"), backbones
        self._has_input, default_reference = input is not None or data is not None, None
        if data is not None and input is None and target is None:
            self._pairs, default_reference = load_evaluation_pairs(data, pixel_size)
        elif data is not None or target is None or (input is None and requires_input):
            flags = "--input and --target" if requires_input else "--target"
            raise UserError(f"Pass the images to score either as {flags}, or as --data.")
        elif input is None:
            self._pairs = _pair_with_themselves(target, axes)
        else:
            self._pairs = match_pairs(input, target, axes, pixel_size)
        self._reference, self._offset = fid_reference or default_reference, compute_median_offset(self._pairs)

    def validate_model(self, model: Model) -> None:
        """Raise `UserError` if `model` does not suit the scale, pixel size or intensity of the pairs."""
        validate_pairs(model, self._pairs, self._predict_options)

    def evaluate_model(
        self, model: Model, on_plane: PlaneCallback | None, plot: bool, steps: int | None = None
    ) -> Evaluation:
        """Score a model that has passed `validate_model`. `steps` overrides its step count, and `plot` adds figures."""
        options, metadata = self._predict_options, model.description
        options = options if steps is None else apply_overrides(options, {"steps": steps}, "evaluate")

        def iterate_planes() -> Iterator[EvaluatedPlane]:
            for plane in (plane for pair in self._pairs for plane in list_plane_pairs(pair, self._offset)):
                result = predict_plane_pair(model, plane, options)
                interpolation = upsample_cubic(result.observed, metadata.scale, plane.offset)
                yield EvaluatedPlane(plane.name, result, result.get_calibrated_std(metadata.calibration), interpolation)
                del result, interpolation  # free this plane before the next one is predicted

        notes = f"The model is {model.name} ({model.fingerprint})." + ("" if metadata.units else _AFFINE_FIT_NOTE)
        notes += "" if metadata.calibration else " It is not calibrated."
        header = {"model": model.name, "model_fingerprint": model.fingerprint}
        evaluation = self._score_planes(model.name, notes, iterate_planes(), on_plane, plot)
        settings = {"samples": options.samples, "seed": options.seed, "offset": list(self._offset)}
        return dataclasses.replace(evaluation, scores=header | settings | evaluation.scores)

    def evaluate_prediction(self, sources: Sources, on_plane: PlaneCallback | None, plot: bool) -> Evaluation:
        """Score the images in `sources`, which `match_predictions` pairs with the targets. `plot` adds figures."""
        predictions, shifts, sample_counts = match_predictions(sources, self._pairs), [], []
        paths = [os.fspath(source) for source in as_list(sources) if isinstance(source, str | os.PathLike)]
        name = as_path(paths[0]).absolute().name if len(paths) == 1 else "prediction"

        def iterate_planes() -> Iterator[EvaluatedPlane]:
            for pair, prediction in zip(self._pairs, predictions, strict=True):
                for plane in list_plane_pairs(pair, self._offset):
                    result, interpolation = prediction.read_plane(plane), None
                    shifts.append(measure_shift(result))
                    sample_counts.append(len(result.samples))
                    if self._has_input:
                        observed = plane.read_input_block().filled
                        result = dataclasses.replace(result, observed=observed)
                        interpolation = upsample_cubic(observed, pair.scale, plane.offset)
                    std = result.raw_std if prediction.has_uncertainty else None
                    yield EvaluatedPlane(plane.name, result, std, interpolation)

        notes = f"The method {name} was run externally.{_AFFINE_FIT_NOTE}"
        evaluation = self._score_planes(name, notes, iterate_planes(), on_plane, plot)
        header = {"prediction": name, "samples": min(sample_counts)}
        return dataclasses.replace(
            evaluation, scores=header | {"shift": summarize_shifts(name, shifts)} | evaluation.scores
        )

    @functools.cached_property
    def _empty_scorer(self) -> Scorer:
        reference = read_reference_planes(self._reference) if self._reference else None
        return Scorer(self._scoring, reference, self._backbones)

    def _score_planes(
        self, name: str, notes: str, planes: Iterator[EvaluatedPlane], on_plane: PlaneCallback | None, plot: bool
    ) -> Evaluation:
        scorer, plane_count = self._empty_scorer.copy(), sum(pair.target.plane_count for pair in self._pairs)
        names, rows, pooled = [], [], []
        figures: dict[str, Figure] = {}
        for plane in tqdm(planes, "evaluating", plane_count, delay=2, disable=None):
            prediction = plane.prediction
            if np.ptp(prediction.truth):  # a constant target has no range to score against
                if on_plane:
                    on_plane(prediction)
                names.append(plane.name)
                rows.append(score_plane(plane))
                scorer.add_plane(prediction.truth, prediction.mean, prediction.samples, prediction.valid_mask)
                if plane.std is not None:
                    pooled.append(_sample_pixels(plane, plane.std, _MAX_POOLED_PIXELS // plane_count + 1))
                if plot and len(figures) < _MAX_PLOTTED_PLANES:
                    figures[plane.name] = plot_plane(plane)
            del plane, prediction
        if not rows:
            raise UserError(
                f"{self._pairs[0].target.source} and all other targets are constant. Pass other --target images."
            )

        keys = dict.fromkeys(key for row in rows for key in row)
        scores: dict[str, Any] = {key: average_scores(row.get(key) for row in rows) for key in keys}
        set_scores, protocol_rows = scorer.compute_scores()
        scores |= set_scores
        pixels = PooledPixels(*np.concatenate(pooled, axis=1)) if pooled else None
        if pixels is not None:
            scores["reliability"] = {}
            for stage, std in (("raw", pixels.raw_std), ("calibrated", pixels.std)):
                rmv, rmse = compute_reliability_curve(std, pixels.error)
                scores["reliability"][stage] = {"rmv": rmv.tolist(), "rmse": rmse.tolist()}
        plane_scores = zip(names, rows, protocol_rows, strict=True)
        scores["planes"] = [{"name": name, **row, **protocol_row} for name, row, protocol_row in plane_scores]
        return Evaluation(name, notes, scores, pixels, figures)


def upsample_cubic(observed: np.ndarray, scale: int, offset: tuple[float, float] = (0.0, 0.0)) -> np.ndarray:
    """Interpolate an input onto its target's grid with cubic splines.

    Args:
        observed: a plane of shape (h, w).
        scale: the number of target pixels per input pixel.
        offset: input pixel i is centered on the target position `scale` · i + `offset`, per axis.

    Returns:
        A plane of shape (scale · h, scale · w), in the units and dtype of `observed`.
    """
    shape = tuple(scale * size for size in observed.shape)
    return ndimage.affine_transform(observed, np.eye(2) / scale, -np.array(offset) / scale, shape, mode="mirror")


def _pair_with_themselves(targets: Sources, axes: str | None) -> list[ImagePair]:
    """Represent targets that have no inputs as pairs of scale 1."""
    pairs = []
    for named in list_named_images(targets, axes):
        statistics = measure_channels(named.image)
        pairs.append(ImagePair(named.name, None, named.image, named.image, 1, (0.0, 0.0), statistics, statistics))
    return pairs


def _sample_pixels(plane: EvaluatedPlane, std: np.ndarray, max_count: int) -> np.ndarray:
    """Return the fields of `PooledPixels` for about `max_count` pixels, with shape (4, n)."""
    prediction, indices = plane.prediction, plane.sample_valid_indices(max_count)
    truth, mean, raw_std, std = (
        x.ravel()[indices] for x in (prediction.truth, prediction.mean, prediction.raw_std, std)
    )
    return np.stack([truth - mean, raw_std, std, mean - prediction.mean.min()])


def _write_outputs(evaluations: list[Evaluation], out: PathLike | None) -> dict[str, Any]:
    scores = evaluations[0].scores | ({"model_scores": evaluations[1].scores} if len(evaluations) > 1 else {})
    if out is not None:
        contents = {"report.html": render_evaluation_report(evaluations), "metrics.json": encode_json(scores)}
        write_output_files(as_path(out), contents)
    return scores
