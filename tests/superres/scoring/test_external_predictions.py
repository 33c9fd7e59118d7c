import json

import numpy as np
import pytest
import tifffile
from scipy import ndimage

import resmatch_jax
from resmatch_jax.errors import UserError
from resmatch_jax.evaluation.metrics import range_invariant_psnr
from resmatch_jax.superres.scoring.report import format_summary
from tests.published.fakes import write_subset

rng = np.random.default_rng(0)
TARGET = (5000 + 3000 * ndimage.gaussian_filter(rng.normal(size=(2, 96, 96)), (0, 2, 2))).astype("f4")
PREDICTION = (TARGET + rng.normal(0, 100, TARGET.shape).astype("f4")) / 50 - 7


def write_images(directory, **images):
    directory.mkdir(parents=True, exist_ok=True)
    for name, image in images.items():
        tifffile.imwrite(directory / f"{name}.tif", image, photometric="minisblack")
    return directory


def test_images_are_matched_by_name_and_scored_in_any_units(tmp_path, caplog):
    targets = write_images(tmp_path / "targets", a=TARGET[0], b=TARGET[1])
    predictions = write_images(tmp_path / "care", B=PREDICTION[1], a=PREDICTION[0], unrelated=PREDICTION)
    scores = resmatch_jax.evaluate(prediction=predictions, target=targets, out=tmp_path)
    expected = list(map(range_invariant_psnr, PREDICTION, TARGET))
    assert [plane["psnr"] for plane in scores["planes"]] == pytest.approx(expected)
    assert json.loads((tmp_path / "metrics.json").read_text()) == scores
    assert not {"coverage_95", "crps", "interpolation_psnr", "model"} & set(scores) and not caplog.records
    assert format_summary(scores) == f"PSNR {np.mean(expected):.2f} dB."
    assert (tmp_path / "report.html").read_text().count("data:image/png") == 2


def test_unlabeled_prediction_takes_the_axes_of_its_target():
    scores = resmatch_jax.evaluate(
        prediction=PREDICTION.transpose(1, 2, 0), target=TARGET.transpose(1, 2, 0), axes="YXC"
    )
    assert scores["planes"][1]["psnr"] == pytest.approx(range_invariant_psnr(PREDICTION[1], TARGET[1]))


@pytest.mark.parametrize("step_count", [1, 3])
def test_authors_sample_stacks_are_scored_against_two_plane_files(tmp_path, step_count):
    subset, stacks = write_subset(tmp_path / "ccp"), {}
    for name in ("test_0", "test_1"):
        target = tifffile.imread(subset / "test" / f"{name}.tif")[0]
        stacks[name] = rng.normal(target, 100, (4, step_count, 1, *target.shape)).astype("f4")
    scores = resmatch_jax.evaluate(prediction=write_images(tmp_path / "results", **stacks), data=subset)
    samples = stacks["test_1"][:, -1, 0]
    assert scores["planes"][1]["psnr"] == pytest.approx(range_invariant_psnr(samples.mean(0), target), abs=1e-3)
    assert scores["planes"][1]["sample_psnr"] == pytest.approx(range_invariant_psnr(samples[0], target), abs=1e-3)
    assert scores["samples"] == 4 and scores["crps"] < scores["interpolation_mae"]


def test_target_padding_is_excluded():
    padded = TARGET[0].copy()
    padded[:32] = 0
    expected = resmatch_jax.evaluate(prediction=PREDICTION[0, 32:], target=TARGET[0, 32:])
    scores = resmatch_jax.evaluate(prediction=PREDICTION[0], target=padded)
    assert (scores["psnr"], scores["ssim"]) == pytest.approx((expected["psnr"], expected["ssim"]), rel=0.02)


def test_misaligned_and_unrelated_predictions_are_reported(caplog):
    scores = resmatch_jax.evaluate(prediction=np.roll(PREDICTION[0], -2, axis=1), target=TARGET[0])
    assert scores["shift"] == pytest.approx([0, 2], abs=0.1) and "without alignment" in caplog.text
    assert resmatch_jax.evaluate(prediction=np.zeros((96, 96)), target=TARGET[0])["shift"] is None
    assert "do not correlate" in caplog.text


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ({"a": PREDICTION[0]}, r"b\.tif has no prediction.*b_mean\.tif"),
        ({"a": PREDICTION[0], "b": PREDICTION[1, ::2, ::2]}, r"b\.tif has shape \(48, 48\).*shape \(96, 96\)"),
        ({"a": PREDICTION[0], "b": PREDICTION[1] * np.nan}, r"b\.tif has NaN"),
    ],
)
def test_invalid_predictions_are_rejected(tmp_path, images, message):
    targets = write_images(tmp_path / "targets", a=TARGET[0], b=TARGET[1])
    with pytest.raises(UserError, match=message):
        resmatch_jax.evaluate(
            prediction=write_images(tmp_path / "care", **images), target=targets, out=tmp_path / "out"
        )
    assert not (tmp_path / "out").exists()


def test_missing_or_constant_targets_are_rejected():
    with pytest.raises(UserError, match="as --target, or as --data"):
        resmatch_jax.evaluate(prediction=PREDICTION[0])
    with pytest.raises(UserError, match="are constant"):
        resmatch_jax.evaluate(prediction=PREDICTION[0], target=np.ones((96, 96)))
