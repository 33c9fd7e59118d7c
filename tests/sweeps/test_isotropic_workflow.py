import json
from pathlib import Path

import pytest

import resmatch_jax
from resmatch_jax.evaluation.metrics import psnr

SETTINGS = {"stack": "stack.tif", "steps": 2, "megavoxels": 0.1, "widths": [8], "batch_size": 2, "optimizer": "adam"}


def test_trial_is_scored_on_lateral_slices_and_against_target():
    stack, truth = resmatch_jax.simulate_stack((12, 64, 48))
    resmatch_jax.write_image("stack.tif", stack.read(), "ZYX", stack.voxel_size)
    content = {"isotropic": SETTINGS, "grid": {"most_iterations": [4]}}
    [row] = resmatch_jax.sweep(content, "out").rows
    [channel] = json.loads(Path("out", row["run"], "isotropic.json").read_text())["channels"]
    assert row["lateral_psnr"] == channel["lateral_track"]["restored"]["psnr"] and channel["iterations"] <= 4
    assert row["feature_fwhm_z_um"] == channel["feature_fwhm_um"]["after"]["z"]

    with pytest.raises(resmatch_jax.UserError, match="Specify a target on the same grid"):
        resmatch_jax.sweep(content | {"evaluate": {"target": "stack.tif"}}, "out")
    resmatch_jax.write_image("truth.tif", truth, "ZYX")
    [row] = resmatch_jax.sweep(content | {"evaluate": {"target": "truth.tif"}}, "out").rows
    volume = resmatch_jax.open_image(Path("out", row["run"], "stack_isotropic.tif")).read()
    assert row["psnr"] == pytest.approx(psnr(volume, truth), abs=1e-3) and row["psnr"] > row["interpolation_psnr"] > 15
