import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import resmatch_jax

STORED_RUNS = Path(__file__).parents[1] / "superres/stored"


@pytest.mark.parametrize(("version", "fingerprint"), [(1, "ba49ff62eb9d5b3c"), (2, "3524ac454f80501d")])
def test_migration_keeps_the_fingerprint_and_survives_saving(version, fingerprint, tmp_path):
    resmatch_jax.load(STORED_RUNS / f"version-{version}/run").save(tmp_path)
    model = resmatch_jax.load(tmp_path)
    assert (model.description.network.revision, model.fingerprint) == (version, fingerprint)


def test_imported_weights_of_version_2_are_recognized(tmp_path):
    directory = shutil.copytree(STORED_RUNS / "version-2/run", tmp_path / "run")
    assert not resmatch_jax.load(directory).description.is_imported
    level = {"offset": 102.429474, "scale": 4.0}
    units = {"input": level, "target": level, "input_means": [102, 102], "input_stds": [4, 4]}
    (directory / "model.json").write_text(
        json.dumps(json.loads((directory / "model.json").read_text()) | {"units": units})
    )
    assert resmatch_jax.load(directory).description.is_imported


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_weights_are_rejected(value, tmp_path):
    model = resmatch_jax.load(STORED_RUNS / "version-2/run")
    model.params["stem"]["bias"][0] = value
    model.save(tmp_path)
    with pytest.raises(resmatch_jax.UserError, match="NaN or infinite values, in stem/bias"):
        resmatch_jax.load(tmp_path)
