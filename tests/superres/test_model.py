import json
import shutil

import numpy as np
import pytest

import resmatch_jax


def test_rejects_corrupt_newer_or_inconsistent_model(tmp_path, shipped_model):
    shipped_model.save(tmp_path / "a")
    assert resmatch_jax.load(tmp_path / "a").fingerprint == shipped_model.fingerprint
    for name in "bcd":
        shutil.copytree(tmp_path / "a", tmp_path / name)
    description = json.loads((tmp_path / "a/model.json").read_text())
    np.savez(tmp_path / "b/weights.npz", kernel=np.array([{}], object))
    (tmp_path / "c/model.json").write_text(json.dumps(description | {"format_version": 99}))
    (tmp_path / "d/model.json").write_text(json.dumps(description | {"scale": 3}))
    for name, message in (("b", "damaged|corrupt"), ("c", "newer"), ("d", "do not fit")):
        with pytest.raises(resmatch_jax.UserError, match=message):
            resmatch_jax.load(tmp_path / name).predict(np.ones((16, 16)))
