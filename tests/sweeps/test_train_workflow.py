import csv
from pathlib import Path

import pytest

import resmatch_jax
from resmatch_jax.cli import main

SCORE_NAMES = ["psnr", "interpolation_psnr", "spread", "crps"]
SWEEP = """
train: {config: unet, widths: [4], patch: 16, batch_size: 2, calibration_crops: 0}
grid: {ema: [0.5]}
evaluate: {input: input, target: target, samples: 2}
"""


def test_command_trains_and_reports_scores_of_evaluate(capsys):
    for name, image in zip(("input", "target"), resmatch_jax.example_pair(0, 256), strict=True):
        resmatch_jax.write_image(f"{name}/a.tif", image.read(), image.axes, image.voxel_size)
    Path("sweep.yaml").write_text(SWEEP)
    main(["sweep", "sweep.yaml", "--out", "out", "--target", "target", "--input", "input", "--steps", "03"])
    with open("out/results.csv", encoding="utf-8-sig", newline="") as file:
        [row] = csv.DictReader(file)
    assert list(row)[3:7] == SCORE_NAMES and row["step"] == "3"
    expected = resmatch_jax.evaluate(f"out/{row['run']}", "input", "target", samples=2)
    for name in SCORE_NAMES:
        assert float(row[name]) == pytest.approx(expected[name], abs=1e-4)
    assert f"The best is trial 0, with psnr {expected['psnr']:.2f}" in capsys.readouterr().out
