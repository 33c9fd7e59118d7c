import shutil

import numpy as np
import pytest
import tifffile

import resmatch_jax
from resmatch_jax.evaluation import metrics


def test_calibrating_again_follows_larger_errors(run_directory, pairs_directory, tmp_path):
    shutil.copytree(run_directory, tmp_path / "run")
    observed, target = (
        tifffile.imread(pairs_directory / "test" / kind / "field 5.tif") for kind in ("input", "target")
    )
    noisier = target + np.random.default_rng(0).normal(0, 4000, target.shape)
    resmatch_jax.calibrate(tmp_path / "run", observed, noisier)
    result = resmatch_jax.load(tmp_path / "run").predict(observed)
    assert metrics.compute_coverage(noisier - result.mean, result.std) == pytest.approx(0.95, abs=0.02)
    with pytest.raises(resmatch_jax.UserError, match="shipped model cannot be changed"):
        resmatch_jax.calibrate("widefield-2x", observed, target)
