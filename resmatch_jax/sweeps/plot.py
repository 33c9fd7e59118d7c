"""The plot of a sweep's score against each swept setting."""

import math
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from resmatch_jax.reporting.table import format_value
from resmatch_jax.sweeps.results import SweepResult

_MAX_COLUMN_COUNT = 4
_MAX_LABEL_LENGTH = 24


def plot_results(result: SweepResult, setting_names: Sequence[str]) -> Figure:
    """Return a figure with one panel per setting, one color per group of trials, and the interpolation baseline."""
    rows, best = [row for row in result.rows if row[result.score_name] is not None], result.get_best_row()
    column_count = min(len(setting_names), _MAX_COLUMN_COUNT)
    row_count = math.ceil(len(setting_names) / _MAX_COLUMN_COUNT)
    figure = Figure(figsize=(1.5 + 3.2 * column_count, 0.5 + 3.2 * row_count), layout="constrained")
    panels = list(figure.subplots(row_count, column_count, sharey=True, squeeze=False).flat)
    scores = [row[result.score_name] for row in rows]
    baseline = best and best.get(result.score_name.replace("psnr", "interpolation_psnr"))
    for panel, name in zip(panels, setting_names, strict=False):
        positions = _compute_x_positions(panel, [row[name] for row in rows])
        panel.scatter(positions, scores, color=[f"C{row.get('group', 1) - 1}" for row in rows], alpha=0.7)
        if best:
            panel.plot(positions[0], scores[0], "C1*", markersize=15)
        if baseline and "psnr" in result.score_name:
            panel.axhline(baseline, color="gray", linestyle=":")
            panel.annotate("interpolation", (0.02, baseline), xycoords=panel.get_yaxis_transform(), va="bottom")
        panel.set_xlabel(name)
    for panel in panels[len(setting_names) :]:
        panel.remove()
    figure.supylabel(result.score_name, fontsize="medium")
    ranking = f"; the best (★) is trial {best['trial']}" if best else "; compare only within a color" if rows else ""
    figure.suptitle(f"{len(rows)} of {len(result.rows)} trials done{ranking}", fontsize="medium")
    return figure


def _compute_x_positions(panel: Axes, values: Sequence[Any]) -> list[float]:
    """Set the x axis of `panel` to linear, logarithmic or categorical, and return the positions of `values`."""
    if values and all(type(value) in (int, float) for value in values):
        if 0 < 10 * min(values) <= max(values):
            panel.set_xscale("log")
        return list(values)
    labels = sorted(set(map(format_value, values)))
    truncated = [label if len(label) <= _MAX_LABEL_LENGTH else f"…{label[-_MAX_LABEL_LENGTH:]}" for label in labels]
    panel.set_xticks(range(len(labels)), truncated, parse_math=False, rotation=20, ha="right")
    panel.margins(x=0.2)
    return [labels.index(format_value(value)) for value in values]
