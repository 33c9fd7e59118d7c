"""Comparison of several models on the same pairs: a table, and the ResMatching paper's Figs. 2 to 4."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from resmatch_jax.artifacts.job_directory import read_labels
from resmatch_jax.datasets.pairs import Sources
from resmatch_jax.errors import UserError
from resmatch_jax.inference.tiling import scale_region
from resmatch_jax.reporting.figures import Panel, find_max_contrast_crop, plot_image_grid
from resmatch_jax.reporting.html import Section, render_report
from resmatch_jax.reporting.table import encode_csv, format_value
from resmatch_jax.storage.atomic import encode_json
from resmatch_jax.storage.locks import lock_directory
from resmatch_jax.storage.paths import PathLike, as_path
from resmatch_jax.superres.evaluate import Evaluator
from resmatch_jax.superres.model import Model, load
from resmatch_jax.superres.scoring.output_files import validate_output_directory, write_output_files
from resmatch_jax.superres.scoring.plane_prediction import PlanePrediction
from resmatch_jax.superres.scoring.report import render_evaluation_report

Row = dict[str, Any]

_REPORT_COLUMNS = (
    "psnr",
    "sample_psnr",
    "micro_ms_ssim",
    "lpips",
    "sample_lpips",
    "fid",
    "sample_fid",
    "coverage_95",
    "spread",
    "crps",
)
_SCATTER_AXES = (
    ("micro_ms_ssim", "psnr"),
    ("sample_lpips", "sample_fid"),
    ("sample_lpips", "psnr"),
    ("steps", "spread"),
)
_CROP_SIZE = 128  # in target pixels
_CROP_COLUMN_COUNT = 6
_MAX_PLOT_COLUMN_COUNT = 4


def compare_models(
    models: Sequence[PathLike | Model | None],
    input: Sources | None = None,
    target: Sources | None = None,
    out: PathLike | None = None,
    *,
    steps: Sequence[int] = (),
    **options: Any,
) -> list[Row]:
    """Evaluate several models, or one model with several step counts, on the same pairs.

    Args:
        models: Models, model directories or names of shipped models. None is the default model.
        input: The degraded images, as directories, files or arrays.
        target: The corresponding high-resolution images.
        out: A directory for `metrics.csv`, `metrics.json`, `report.html` and each row's report in `row-N/`. They
            replace the results of an earlier evaluation there, and no other file.
        steps: The numbers of solver steps at which each iterative model is evaluated. Defaults to the model's.
        **options: The options of `evaluate`.

    Returns:
        One row per model and step count, with `label`, `steps`, `model` and the scalar scores of `evaluate`.
    """
    if not models:
        raise UserError("`models` is empty. Pass at least one model.")
    variants = _list_variants(models, steps)
    evaluator = Evaluator(input, target, **options)
    for variant in variants:
        evaluator.validate_model(variant.model)
    rows, curves, row_files = [], {}, []
    crops: dict[str, PlanePrediction] = {}
    with nullcontext() if out is None else _acquire_output_directory(as_path(out), len(variants)):
        for model, name, label, step_count in variants:
            store_crop = functools.partial(_store_first_crop, crops, label)
            evaluation = evaluator.evaluate_model(model, store_crop, out is not None, step_count)
            scores = {key: value for key, value in evaluation.scores.items() if not isinstance(value, list | dict)}
            rows.append({"label": label, "steps": step_count} | scores | {"model": name})
            curves[label] = evaluation.scores["reliability"]
            if out is not None:
                page = render_evaluation_report([evaluation])
                row_files.append({"report.html": page, "metrics.json": encode_json(evaluation.scores)})
        if out is not None:  # written last, so that an interrupted comparison is not mixed with an earlier one
            files = _render_comparison(rows, crops, curves, evaluation.scores["missing"])
            for number, contents in enumerate(row_files, 1):
                write_output_files(as_path(out) / f"row-{number}", contents)
            write_output_files(as_path(out), files, len(rows))
    return rows


class _Variant(NamedTuple):
    model: Model
    name: str  # distinct for each model
    label: str  # distinct for each row
    step_count: int | None  # None if the model is not iterative


def _list_variants(models: Sequence[PathLike | Model | None], steps: Sequence[int]) -> list[_Variant]:
    loaded = [load(model) for model in models]
    names = [label or model.name for label, model in zip(_format_labels(models), loaded, strict=True)]
    variants = []
    for number, (model, base_name) in enumerate(zip(loaded, names, strict=True), 1):
        name = base_name if names.count(base_name) == 1 else f"{base_name} ({number})"
        if not model.get_method().is_iterative:
            variants.append(_Variant(model, name, name, None))
            continue
        for count in dict.fromkeys(steps or [model.description.network.sampling_steps]):
            variants.append(_Variant(model, name, f"{name}, T = {count}" if len(steps) > 1 else name, count))
    return variants


def _format_labels(models: Sequence[PathLike | Model | None]) -> list[str]:
    """Describe each run of a sweep by the labels that distinguish it. Other models get an empty string."""
    all_labels = [{} if model is None or isinstance(model, Model) else read_labels(as_path(model)) for model in models]
    return [
        ", ".join(
            f"{name.rpartition('.')[2]} {format_value(value)}"
            for name, value in labels.items()
            if any(other.get(name) != value for other in all_labels)
        )
        for labels in all_labels
    ]


@contextmanager
def _acquire_output_directory(out: Path, row_count: int) -> Iterator[None]:
    """Lock `out`, after checking that no output would replace a user's file."""
    validate_output_directory(out, ("metrics.csv", "metrics.json", "report.html"))
    for number in range(1, row_count + 1):
        validate_output_directory(out / f"row-{number}")
    with lock_directory(out):
        yield


def _store_first_crop(crops: dict[str, PlanePrediction], label: str, plane: PlanePrediction) -> None:
    """Store the highest-contrast crop of the first plane. It depends on the target only, so all models share it."""
    if label in crops:
        return
    scale = len(plane.truth) // len(plane.observed)
    corner = find_max_contrast_crop(plane.truth, _CROP_SIZE) if min(plane.truth.shape) >= _CROP_SIZE else (0, 0)
    input_region = tuple(slice(start // scale, (start + _CROP_SIZE) // scale) for start in corner)
    region = scale_region(input_region, scale)
    # Copies, so that the full planes can be freed.
    arrays = {name: getattr(plane, name)[region].copy() for name in ("truth", "mean", "raw_std", "valid_mask")}
    crops[label] = dataclasses.replace(
        plane, observed=plane.observed[input_region].copy(), samples=plane.samples[:1, *region].copy(), **arrays
    )


def _render_comparison(
    rows: list[Row],
    crops: Mapping[str, PlanePrediction],
    curves: Mapping[str, Any],
    missing: Mapping[str, str],
) -> dict[str, bytes]:
    backbones = [f"{key.split('_')[0].upper()} uses {value}." for key, value in rows[0].items() if "backbone" in key]
    notes = backbones or ["LPIPS and FID need --metrics paper."]
    notes += [f"{name} is missing: {reason}" for name, reason in missing.items()]
    table = [{"model": row["label"]} | {key: row[key] for key in _REPORT_COLUMNS if key in row} for row in rows]
    sections = [
        Section(
            "Fidelity and realism",
            " ".join(
                ["Scores are of the mean, or of single samples. Lines connect the step counts of one model.", *notes]
            ),
            table,
            _plot_scores(rows),
        ),
        Section("One crop", figure=_plot_crops(crops)),
        Section(
            "Calibration",
            "Actual against predicted error, before and after calibration.",
            figure=_plot_reliability(curves),
        ),
    ]
    return {
        "metrics.csv": encode_csv(rows),
        "metrics.json": encode_json({"models": rows, "missing": missing}),
        "report.html": render_report(f"Comparison of {len(rows)} results", sections),
    }


def _plot_scores(rows: list[Row]) -> Figure:
    available = [pair for pair in _SCATTER_AXES if any(all(row.get(key) is not None for key in pair) for row in rows)]
    figure = Figure((3.6 * len(available) + 2.4, 3.8), layout="constrained")
    names, lines = list(dict.fromkeys(row["model"] for row in rows)), {}
    for axes, (x, y) in zip(_add_panels(figure, max(len(available), 1)), available, strict=False):
        for index, name in enumerate(names):
            points = [(row[x], row[y]) for row in rows if row["model"] == name and None not in (row.get(x), row.get(y))]
            if points:
                (lines[name],) = axes.plot(*np.transpose(points), marker="osD^v"[index % 5], color=f"C{index}")
        axes.set(xlabel=x, ylabel=y)
    for text in figure.legend(lines.values(), lines, loc="outside right upper", frameon=False).get_texts():
        text.set_parse_math(False)
    return figure


def _add_panels(figure: Figure, count: int) -> list[Axes]:
    column_count = min(count, _MAX_PLOT_COLUMN_COUNT)
    return [figure.add_subplot(math.ceil(count / column_count), column_count, index + 1) for index in range(count)]


def _plot_crops(crops: Mapping[str, PlanePrediction]) -> Figure:
    first = next(iter(crops.values()))
    panels = [Panel("input", first.observed), Panel("target", first.truth)]
    for label, crop in crops.items():
        panels.append(Panel(label, crop.mean, range_reference=crop.truth))
        if len(crop.samples) and not np.allclose(crop.samples[0], crop.mean):
            panels.append(Panel(f"{label}: a sample", crop.samples[0], range_reference=crop.truth))
    return plot_image_grid(panels, first.truth, column_count=_CROP_COLUMN_COUNT)


def _plot_reliability(curves: Mapping[str, Any]) -> Figure:
    row_count = math.ceil(len(curves) / _MAX_PLOT_COLUMN_COUNT)
    figure = Figure((3.2 * min(len(curves), _MAX_PLOT_COLUMN_COUNT), 3 * row_count), layout="constrained")
    for axes, (label, stages) in zip(_add_panels(figure, len(curves)), curves.items(), strict=True):
        for stage, curve in stages.items():
            axes.plot(curve["rmv"], curve["rmse"], ".-", label=stage)
        axes.axline((0, 0), slope=1, color="k", linestyle=":")
        axes.set(xlabel="RMV", ylabel="RMSE")
        axes.set_title(label, parse_math=False)
    figure.axes[0].legend(frameon=False)
    return figure
