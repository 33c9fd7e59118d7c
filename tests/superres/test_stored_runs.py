"""Runs of earlier releases. `stored/` has a run of `TINY` in each format version, with its predictions."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import resmatch_jax

STORED = Path(__file__).parent / "stored"
TINY = {"widths": [4], "flow_width": 4, "patch": 16, "optimizer": "adam", "calibration_crops": 0, "validations": 1}


@pytest.mark.parametrize("version", ["version-1", "version-2"])
def test_stored_model_reproduces_its_results(version, monkeypatch):
    # The stored samples were drawn with this key.
    monkeypatch.setattr("resmatch_jax.superres.prediction.predictor.derive_noise_key", lambda *_: np.uint32([0, 0]))
    with np.load(STORED / version / "results.npz") as stored:
        result = resmatch_jax.load(STORED / version / "run").predict(stored["observed"], samples=1)
        for name in ("mean", "std", "samples"):
            np.testing.assert_allclose(getattr(result, name), stored[name], atol=1e-4 * np.ptp(stored[name]))


@pytest.mark.parametrize(("version", "init"), [("version-1", None), ("version-1", "widefield-2x"), ("version-2", None)])
def test_stored_run_resumes_even_if_its_shipped_initial_model_changed(tmp_path, version, init):
    run = shutil.copytree(STORED / version / "run", tmp_path / "run")
    record = json.loads((run / "run.json").read_text()) | {"init": init and "0123456789abcdef"}
    (run / "run.json").write_text(json.dumps(record))
    with np.load(STORED / version / "results.npz") as stored:
        target = stored["target"]
    before = resmatch_jax.load(run).params["stem"]["kernel"]
    after = resmatch_jax.train(run, target=target, init=init, steps=41, learning_rate=0.003, **TINY)
    assert 0 < abs(after.params["stem"]["kernel"] - before).max() < 0.005


def test_training_the_sampler_alone_keeps_the_mean_and_sigma_and_adds_the_guide(tmp_path):
    with np.load(STORED / "version-1/results.npz") as stored:
        observed, target = stored["observed"], stored["target"]
    start = resmatch_jax.load(STORED / "version-1/run")
    tuned = resmatch_jax.train(
        tmp_path, target=target, init=start, sampler_only=True, steps=4, weight_decay=0.5, **TINY
    )
    before, after = (model.predict(observed, samples=1) for model in (start, tuned))
    np.testing.assert_array_equal((after.mean, after.std), (before.mean, before.std))
    assert tuned.params["guide"]["kernel"].any() and tuned.params["step_shift"].any()


def test_full_run_does_not_resume_as_sampler_only(tmp_path):
    run = shutil.copytree(STORED / "version-1/run", tmp_path / "run")
    with np.load(STORED / "version-1/results.npz") as stored:
        target = stored["target"]
    with pytest.raises(resmatch_jax.UserError, match="sampler_only was False"):
        resmatch_jax.train(run, target=target, init=resmatch_jax.load(run), sampler_only=True, **TINY)
