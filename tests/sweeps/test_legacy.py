"""A stored run of format 1, in the directory that release 0.6.0 chose for it."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile

from resmatch_jax import sweep
from resmatch_jax.storage.atomic import write_bytes, write_json
from resmatch_jax.sweeps import train_workflow

STORED = Path(__file__).parents[1] / "superres/stored/version-1"
RUN = "trials/73dcbc1406"
SETTINGS = {"widths": [4], "flow_width": 4, "patch": 16, "optimizer": "adam", "calibration_crops": 0, "validations": 1}
CONTENT = {"train": SETTINGS | {"target": "target.tif"}, "grid": {"steps": [40]}}


@pytest.fixture(autouse=True)
def _create_legacy_sweep(fake_training):
    shutil.copytree(STORED / "run", f"out/{RUN}")
    write_json(f"out/{RUN}/trial.json", {"status": "done", "scores": {"validation_error_db": -7.0}, "evaluate": {}})
    write_bytes("out/results.csv", b"trial,status,training.steps,validation_error_db,run,error\r\n")
    write_bytes("out/results.png", b"\x89PNG Matplotlib")
    with np.load(STORED / "results.npz") as stored:
        tifffile.imwrite("target.tif", stored["target"])


def test_finished_trial_is_found_after_defaults_change(fake_training, change_defaults):
    change_defaults({"training.batch_size": 3, "simulation.photons": 99})
    for _ in range(2):  # the second call finds it by its identity file
        [row] = sweep(CONTENT, "out").rows
        assert (row["run"], row["validation_error_db"], row["version"]) == (RUN, -7, "0.6.0 or earlier")
    assert not fake_training.configs


def test_finished_trial_is_found_without_its_images():
    Path("target.tif").unlink()
    assert sweep(CONTENT, "out").rows[0]["run"] == RUN


def test_unfinished_trial_resumes_with_stored_settings(change_defaults, monkeypatch):
    calls = []
    monkeypatch.setattr(train_workflow, "train", lambda out, **settings: calls.append((out, settings)))
    change_defaults({"training.batch_size": 3})
    Path("out", RUN, "trial.json").unlink()
    sweep(CONTENT, "out")
    [(directory, settings)] = calls
    assert directory.samefile(f"out/{RUN}") and settings["training.batch_size"] == 8


@pytest.mark.parametrize("change", ["new setting", "removed setting", "preset", "path", "pixels"])
def test_different_trial_is_not_matched(change):
    settings = dict(CONTENT["train"])
    if change == "removed setting":
        del settings["flow_width"]
    if change == "pixels":
        tifffile.imwrite("target.tif", tifffile.imread("target.tif")[::-1])
    shutil.copy("target.tif", "copy.tif")
    settings |= {"new setting": {"ema": 0.5}, "preset": {"config": "unet"}, "path": {"target": "copy.tif"}}.get(
        change, {}
    )
    assert sweep(CONTENT | {"train": settings}, "out", collect_only=True).rows[0]["status"] == "waiting"
