"""The summary line and the HTML report of `evaluate`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from scipy.special import erf

from resmatch_jax.evaluation import metrics
from resmatch_jax.reporting.figures import Panel, plot_image_grid
from resmatch_jax.reporting.html import Section, render_report
from resmatch_jax.superres.scoring.plane_scores import BOX_SIZES, EvaluatedPlane

Row = Mapping[str, Any]

# Table columns, as key in metrics.json: (heading, format).
_FIDELITY_COLUMNS = {
    "psnr": ("PSNR (dB)", ".2f"),
    "interpolation_psnr": ("PSNR of interpolation", ".2f"),
    "ssim": ("SSIM", ".3f"),
    "interpolation_ssim": ("SSIM of interpolation", ".3f"),
}
_STD_COLUMNS = {
    "coverage_68": ("within 1 σ", ".1%"),
    "coverage_95": ("within 1.96 σ", ".1%"),
    "raw_coverage_95": ("within 1.96 σ, uncalibrated", ".1%"),
    "ranking_error": ("ranking error of σ", ".3f"),
    "brightness_ranking_error": ("ranking error of brightness", ".3f"),
}
_SAMPLE_COLUMNS = {
    "spread": ("spread / error", ".2f"),
    "crps": ("CRPS", ".4g"),
    **{f"box_{size}_coverage_95": (f"coverage of {size}×{size} sums", ".1%") for size in BOX_SIZES},
}
_SUMMARY_COLUMNS = {
    **{key: _FIDELITY_COLUMNS[key] for key in ("psnr", "ssim")},
    "mae": ("MAE", ".4g"),
    **_SAMPLE_COLUMNS,
    "coverage_95": ("coverage of pixels", ".1%"),
}


class PooledPixels(NamedTuple):
    """The values of a random subset of the valid pixels of all planes, in the targets' units."""

    error: np.ndarray
    raw_std: np.ndarray
    std: np.ndarray
    brightness: np.ndarray


@dataclass(frozen=True)
class Evaluation:
    """Everything that the report shows about one method.

    Attributes:
        name: the model's name, or the location of the predictions.
        notes: sentences that identify the method and state how its results were transformed.
        scores: the content of `metrics.json`.
        pixels: the data for the calibration plots, or None if the method has no uncertainty.
        figures: figures from `plot_plane`, by plane name.
    """

    name: str
    notes: str
    scores: dict[str, Any]
    pixels: PooledPixels | None
    figures: dict[str, Figure]


def format_summary(scores: Row) -> str:
    """Return the main `scores` that `evaluate` returned, as one line of text per method."""
    clauses = [f"PSNR {scores['psnr']:.2f} dB"]
    if "interpolation_psnr" in scores:
        clauses[0] += f" (interpolation {scores['interpolation_psnr']:.2f})"
    if scores.get("crps") is not None:
        baseline = f" (interpolation {scores['interpolation_mae']:.4g})" if "interpolation_mae" in scores else ""
        clauses.append(f"CRPS {scores['crps']:.4g}{baseline}")
    if scores.get("spread") is not None:
        clauses.append(f"spread / error {scores['spread']:.2f}")
    if "coverage_95" in scores:
        clauses.append(f"the 95% interval covers {scores['coverage_95']:.1%} of the pixels")
    coverages = {size: scores.get(f"box_{size}_coverage_95") for size in BOX_SIZES}
    if boxes := [f"{coverage:.1%} of {size}×{size}" for size, coverage in coverages.items() if coverage is not None]:
        clauses.append(f"95% intervals from the samples cover {', '.join(boxes)} sums")
    summary = "; ".join(clauses) + "."
    if model_scores := scores.get("model_scores"):
        return f"{scores['prediction']}: {summary}\n{model_scores['model']}: {format_summary(model_scores)}"
    return summary


def plot_plane(plane: EvaluatedPlane) -> Figure:
    """Plot the input, the mean, up to two samples, the target, σ and the absolute error of `plane`."""
    prediction, error = plane.prediction, np.abs(plane.prediction.error)
    samples = enumerate(prediction.samples[:2], 1)
    panels = [
        *([Panel("input", prediction.observed)] if prediction.observed.size else []),
        Panel("prediction" if plane.std is None else "posterior mean", prediction.mean, prediction.truth),
        *(Panel(f"sample {number}", sample, prediction.truth) for number, sample in samples),
        Panel("target", prediction.truth),
        *([] if plane.std is None else [Panel("uncertainty (σ)", plane.std, error, is_heatmap=True)]),
        Panel("error", error, is_heatmap=True),
    ]
    return plot_image_grid(panels, prediction.truth)


def render_evaluation_report(evaluations: Sequence[Evaluation]) -> bytes:
    """Return an HTML page that compares `evaluations`, and then shows the details of each."""
    sections = [_build_summary_section(evaluations)]
    for evaluation in evaluations:
        sections += _build_detail_sections(evaluation, f"{evaluation.name}: " if len(evaluations) > 1 else "")
    return render_report(f"Evaluation of {' and '.join(evaluation.name for evaluation in evaluations)}", sections)


def _format_table(heading: str, rows: Sequence[Row], columns: Mapping[str, tuple[str, str]]) -> list[Row]:
    """Format the `columns` that are defined in any row. The first column, under `heading`, holds the rows' names."""
    defined = {key: column for key, column in columns.items() if any(row.get(key) is not None for row in rows)}
    return [
        {heading: row["name"]}
        | {title: None if row.get(key) is None else format(row[key], spec) for key, (title, spec) in defined.items()}
        for row in rows
    ]


def _build_summary_section(evaluations: Sequence[Evaluation]) -> Section:
    rows, scores = [item.scores | {"name": item.name} for item in evaluations], evaluations[0].scores
    if "interpolation_psnr" in scores:
        baseline = {key: scores[f"interpolation_{key}"] for key in ("psnr", "ssim", "mae")}
        rows.append(baseline | {"name": "cubic interpolation"})
    text = "PSNR, SSIM and the mean absolute error (MAE) are computed after a least-squares gain and offset."
    if any("crps" in row for row in rows):
        text += (
            " The continuous ranked probability score (CRPS) generalizes the MAE to samples: both are in the targets'"
            " units, and lower is better. The ideal spread / error is 1, and the ideal coverage is 95%."
        )
    notes = " ".join(evaluation.notes for evaluation in evaluations)
    return Section("Summary", f"{notes} {text}", _format_table("method", rows, _SUMMARY_COLUMNS))


def _build_detail_sections(evaluation: Evaluation, prefix: str) -> list[Section]:
    scores = evaluation.scores
    rows = [scores | {"name": "mean of all planes"}, *scores["planes"]]
    sections = [
        Section(f"{prefix}Fidelity", table=_format_table("plane", rows, _FIDELITY_COLUMNS)),
        _build_protocol_section(f"{prefix}ResMatching's metrics", scores),
    ]
    if evaluation.pixels is not None:
        table, figure = _format_table("plane", rows, _STD_COLUMNS), _plot_calibration(scores, evaluation.pixels)
        sections.append(Section(f"{prefix}Uncertainty of pixels", _summarize_uncertainty(scores), table, figure))
    if "crps" in scores:
        text = (
            "Each box's intensity is summed in every sample. The 95% interval of the sum is mean ± t · std · √(1 + 1/n)"
            f" over the n = {scores['samples']} samples, and its coverage is the fraction of boxes whose true sum it"
            " contains. Box sizes are in result pixels."
        )
        sections.append(Section(f"{prefix}Uncertainty of sums", text, _format_table("plane", rows, _SAMPLE_COLUMNS)))
    return sections + [Section(prefix + name, figure=figure) for name, figure in evaluation.figures.items()]


def _build_protocol_section(heading: str, scores: Row) -> Section:
    labels = {
        "psnr": "PSNR (dB) ↑",
        "micro_ms_ssim": "MicroMS-SSIM ↑",
        "frc_resolution": "FRC resolution (pixels) ↓",
        "lpips": f"LPIPS ({scores.get('lpips_backbone')}) ↓",
        "fid": f"FID ({scores.get('fid_backbone')}) ↓",
    }
    table = [
        {"metric": label, "mean": scores[key], "single samples": scores.get(f"sample_{key}")}
        for key, label in labels.items()
        if key in scores
    ]
    notes = ["↑: higher is better. ↓: lower is better. Fourier ring correlation (FRC) is computed against the target."]
    if "fid" in scores:
        notes.append("The two FID values use different numbers of crops, so they are not comparable with each other.")
    notes += [f"{name} is missing: {reason}" for name, reason in scores["missing"].items()]
    return Section(heading, " ".join(notes), table)


def _summarize_uncertainty(scores: Row) -> str:
    ause, baseline_ause = scores["ranking_error"], scores["brightness_ranking_error"]
    comparison = f"{1 - ause / baseline_ause:.0%} better than" if ause < baseline_ause else "no better than"
    return (
        f"The 95% interval contains {scores['coverage_95']:.1%} of the true values, and σ ranks the errors "
        f"{comparison} brightness does. The ranking error is the area between a sparsification curve and the ideal one."
    )


def _plot_calibration(scores: Row, pixels: PooledPixels) -> Figure:
    figure = Figure((12, 3.9), layout="constrained")
    reliability, coverage, sparsification = figure.subplots(1, 3)
    sigmas = np.linspace(0, 3, 31)
    for key, label, std in (("raw", "uncalibrated", pixels.raw_std), ("calibrated", "calibrated", pixels.std)):
        reliability.plot(*scores["reliability"][key].values(), ".-", label=label)
        observed = [metrics.compute_coverage(pixels.error, std, float(z)) for z in sigmas]
        coverage.plot(erf(sigmas / np.sqrt(2)), observed, label=label)
    for axes in (reliability, coverage):
        axes.axline((0, 0), slope=1, color="k", linestyle=":", label="ideal")
    rankings = ("σ", pixels.std, "C1"), ("brightness", pixels.brightness, "C2"), ("ideal", None, "k:")
    for label, score, style in rankings:
        curve = metrics.compute_sparsification_curve(pixels.error, score)
        sparsification.plot(np.arange(len(curve)) / len(curve), curve, style, label=label)
    reliability.set(title="Reliability", xlabel="predicted error (RMV)", ylabel="true error (RMSE)")
    coverage.set(title="Interval coverage", xlabel="nominal", ylabel="observed")
    sparsification.set(title="Sparsification", xlabel="fraction of pixels removed", ylabel="relative RMSE")
    for axes in figure.axes:
        axes.legend(frameon=False)
    return figure
