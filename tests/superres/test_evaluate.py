import json

import pytest
import tifffile
from scipy import ndimage

import resmatch_jax
from resmatch_jax.cli import main
from resmatch_jax.evaluation import metrics
from resmatch_jax.superres.scoring.report import format_summary


def test_scores_match_the_results_of_predict(run_directory, pairs_directory, tmp_path):
    flags = ["--input", str(pairs_directory / "test/input"), "--target", str(pairs_directory / "test/target")]
    main(["evaluate", "--model", str(run_directory), *flags, "--out", str(tmp_path)])
    scores = json.loads((tmp_path / "metrics.json").read_text())
    result = resmatch_jax.load(run_directory).predict(pairs_directory / "test/input/field 5.tif")
    target = tifffile.imread(pairs_directory / "test/target/field 5.tif")
    assert scores["psnr"] == pytest.approx(metrics.range_invariant_psnr(result.mean, target), abs=1e-3)
    assert scores["coverage_95"] == pytest.approx(metrics.compute_coverage(target - result.mean, result.std), abs=1e-3)
    assert scores["crps"] < scores["interpolation_mae"] and all(
        0 <= scores[f"box_{n}_coverage_95"] <= 1 for n in (4, 64)
    )
    page = (tmp_path / "report.html").read_text()
    assert page.count("data:image/png") == 2 and "http" not in page.replace("data:image", "\0").split("\0")[0]
    for text in ("CRPS", "cubic interpolation", "coverage of 16×16 sums", f"{scores['box_16_coverage_95']:.1%}"):
        assert text in page


def test_saved_results_score_like_their_model(run_directory, pairs_directory, tmp_path):
    inputs, targets = pairs_directory / "test/input", pairs_directory / "test/target"
    resmatch_jax.predict(inputs, tmp_path / "saved", model=run_directory, samples=4)
    scores = resmatch_jax.evaluate(run_directory, inputs, targets, tmp_path, prediction=tmp_path / "saved")
    for key in ("psnr", "ssim", "micro_ms_ssim", "sample_psnr", "interpolation_psnr"):
        assert scores[key] == pytest.approx(scores["model_scores"][key], rel=1e-3)
    for key in ("coverage_95", "box_4_coverage_95"):  # only the saved results get a gain and an offset
        assert scores[key] == pytest.approx(scores["model_scores"][key], rel=0.1)
    assert 0.5 < scores["crps"] / scores["mae"] < 0.95  # 0.71 for a calibrated Gaussian, and 1 for a point estimate
    assert f"Evaluation of saved and {run_directory.name}" in (tmp_path / "report.html").read_text()
    assert [line.partition(":")[0] for line in format_summary(scores).splitlines()] == ["saved", run_directory.name]


@pytest.mark.parametrize("shift", [(0.5, 0.5), (-3, 2)])
def test_shifted_targets_give_the_same_scores_and_calibration(shipped_model, observed, truth, shift):
    targets = truth, ndimage.shift(truth, shift, order=5, mode="mirror")
    aligned, shifted = (resmatch_jax.evaluate(shipped_model, observed, target, samples=1) for target in targets)
    for score in ("psnr", "sample_psnr"):
        assert shifted[score] == pytest.approx(aligned[score], abs=0.4)
    aligned, shifted = (
        resmatch_jax.calibrate(shipped_model, observed, target).description.calibration for target in targets
    )
    assert shifted.slope == pytest.approx(aligned.slope, rel=0.1)
