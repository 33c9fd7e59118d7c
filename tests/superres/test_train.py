import json
import shutil

import numpy as np
import pytest
import tifffile

import resmatch_jax
from resmatch_jax.cli import main
from resmatch_jax.evaluation import metrics
from resmatch_jax.superres.evaluate import upsample_cubic


def test_results_are_in_the_targets_units(run_directory, pairs_directory):
    result = resmatch_jax.load(run_directory).predict(pairs_directory / "test/input/field 5.tif")
    target = tifffile.imread(pairs_directory / "test/target/field 5.tif")
    interpolated = upsample_cubic(tifffile.imread(pairs_directory / "test/input/field 5.tif"), 2)
    assert metrics.psnr(result.mean, target) > metrics.range_invariant_psnr(interpolated, target) + 2
    assert 0.9 < metrics.compute_coverage(target - result.mean, result.std) < 0.99


def test_the_run_records_its_data_and_its_progress(run_directory):
    description = resmatch_jax.load(run_directory).description
    assert (description.scale, description.offset) == (2, pytest.approx((0, 0), abs=0.1))
    assert description.pixel_sizes == pytest.approx((0.065, 0.065)) and description.calibration.slope > 0
    log = [json.loads(line) for line in (run_directory / "log.jsonl").read_text().splitlines()]
    first, last = (line["validation/mse"] for line in log if "validation/mse" in line)
    assert last < first and log[-1]["step"] == 400
    assert any(b"input_mean_target" in path.read_bytes() for path in (run_directory / "tensorboard").iterdir())


def test_other_intensity_ranges_are_rejected(run_directory, pairs_directory):
    model, image = resmatch_jax.load(run_directory), tifffile.imread(pairs_directory / "test/input/field 5.tif")
    for rescaled in (image * 256, image / 255, image - 100):
        with pytest.raises(resmatch_jax.UserError, match=r"intensity of .*--allow-mismatch"):
            model.predict(rescaled)


def test_finished_run_is_unchanged_and_can_be_extended(run_directory, train_tiny_model, tmp_path):
    shutil.copytree(run_directory, tmp_path / "run")
    fingerprint = resmatch_jax.load(run_directory).fingerprint
    assert train_tiny_model(tmp_path / "run", steps=400).fingerprint == fingerprint
    with pytest.raises(resmatch_jax.UserError, match="batch_size was 8 and is now 4"):
        train_tiny_model(tmp_path / "run", steps=400, batch_size=4)
    assert train_tiny_model(tmp_path / "run", steps=402, cache_gigabytes=0).fingerprint != fingerprint


def test_a_model_whose_checkpoints_were_deleted_is_not_replaced(run_directory, train_tiny_model, tmp_path):
    shutil.copytree(run_directory, tmp_path / "run", ignore=shutil.ignore_patterns("checkpoints"))
    with pytest.raises(resmatch_jax.UserError, match="holds a model"):
        train_tiny_model(tmp_path / "run", steps=2)


def test_run_killed_during_export_resumes(run_directory, train_tiny_model, tmp_path):
    shutil.copytree(run_directory, tmp_path / "run", ignore=shutil.ignore_patterns("weights.npz"))
    assert train_tiny_model(tmp_path / "run", steps=400).fingerprint == resmatch_jax.load(run_directory).fingerprint


def test_fine_tuning_on_targets_starts_from_the_initial_weights(run_directory, pairs_directory, tmp_path):
    target = pairs_directory / "train/target"
    options = "--steps 2 --patch 16 --optimizer adam --sampler-fraction 0 --calibration-crops 0 --validations 1"
    main(["train", "--target", str(target), "--init", str(run_directory), "--out", str(tmp_path), *options.split()])
    before, after = resmatch_jax.load(run_directory), resmatch_jax.load(tmp_path)
    assert (
        0 < abs(after.params["encoder"]["stem_0"]["kernel"] - before.params["encoder"]["stem_0"]["kernel"]).max() < 0.01
    )
    assert after.description.units is None


def test_invalid_arguments_are_rejected_before_any_output(pairs_directory, tmp_path):
    directories = {"input": pairs_directory / "train/input", "target": pairs_directory / "train/target"}
    for settings, message in [
        (directories | {"lerning_rate": 1}, "learning_rate"),
        (directories | {"target": pairs_directory / "test/target"}, "has no target"),
        (directories | {"init": "widefield-2x", "config": "paper"}, "has the network"),
        ({"target": np.random.default_rng(0).random((8, 300))}, "8 pixels along Y"),
        (directories | {"sampler_only": True}, "Pass one as --init"),
        (directories | {"sampler_only": True, "init": "widefield-2x"}, "requires the units and offset"),
        ({"input": directories["target"], "target": directories["target"]}, "are the same image"),
        (directories | {"name": "fastest"}, "not registered"),
        ({}, "No training images"),
        ({"data": pairs_directory}, "requires a directory with target/"),
    ]:
        with pytest.raises(resmatch_jax.UserError, match=message):
            resmatch_jax.train(tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()
