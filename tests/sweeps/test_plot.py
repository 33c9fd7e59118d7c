from resmatch_jax.reporting.figures import encode_png
from resmatch_jax.sweeps.plot import plot_results
from resmatch_jax.sweeps.results import SweepResult


def test_plot_shows_baseline_and_treats_labels_as_plain_text():
    rows = [
        {"trial": 1, "target": r"$\frac{$", "rate": 0.1, "psnr": 30.0, "interpolation_psnr": 25.0},
        {"trial": 0, "target": "cells", "rate": 0.001, "psnr": 28.0, "interpolation_psnr": 25.0},
    ]
    figure = plot_results(SweepResult(rows, "psnr"), ["target", "rate"])
    assert encode_png(figure).startswith(b"\x89PNG")
    categorical, numeric = figure.axes
    assert [label.get_text() for label in categorical.get_xticklabels()] == [r"$\frac{$", "cells"]
    assert numeric.get_xscale() == "log" and numeric.lines[-1].get_ydata() == [25, 25]
    assert numeric.collections[0].get_offsets().tolist() == [[0.1, 30], [0.001, 28]]
