import json

import pytest

from resmatch_jax.artifacts.job_directory import acquire_run_directory, read_labels, read_run_settings, write_labels
from resmatch_jax.errors import UserError
from resmatch_jax.storage.atomic import write_bytes

SETTINGS = {"network": {"width": 1}, "training": {"steps": 5}}


def start_run(directory, settings, **options):
    with acquire_run_directory(directory, settings, **options):
        write_bytes(directory / "checkpoints/5/state", b"state")
        write_bytes(directory / "model.json", b"{}")
    return read_run_settings(directory)


def test_only_mutable_settings_may_change(tmp_path):
    start_run(tmp_path, SETTINGS)
    assert start_run(tmp_path, SETTINGS | {"training": {"steps": 9}})["training"] == {"steps": 9}
    with pytest.raises(UserError, match=r"network\.width was 1 and is now 2.*delete model\.json, checkpoints"):
        start_run(tmp_path, SETTINGS | {"network": {"width": 2}})


def test_settings_may_change_before_first_checkpoint(tmp_path):
    with acquire_run_directory(tmp_path, {"width": 1}):
        write_bytes(tmp_path / "log.jsonl", b"")
    assert read_run_settings(tmp_path) == {}
    assert start_run(tmp_path, {"width": 2}) == {"width": 2}


def test_missing_setting_is_compared_with_its_default(tmp_path):
    start_run(tmp_path, SETTINGS)
    settings = SETTINGS | {"network": {"width": 1, "depths": (3,)}, "unknown": 7}
    with pytest.raises(UserError, match=r"network\.depths was \[2\] and is now \[3\]"):
        start_run(tmp_path, settings, network={"width": 9, "depths": (2,)})
    assert start_run(tmp_path, settings, network={"width": 9, "depths": (3,)})["unknown"] == 7


def test_record_is_migrated_before_comparison(tmp_path):
    def migrate(record):
        return {"revision": 2} | record

    start_run(tmp_path, SETTINGS)
    with pytest.raises(UserError, match="revision was 2 and is now 3"):
        start_run(tmp_path, SETTINGS | {"revision": 3}, migrate=migrate, revision=3)
    assert start_run(tmp_path, SETTINGS | {"revision": 2}, migrate=migrate, revision=3)["revision"] == 2


@pytest.mark.parametrize("name", ["model.json", "weights.npz", "checkpoints/epoch-1.pt"])
def test_unrelated_files_are_preserved(tmp_path, name):
    write_bytes(tmp_path / name, b"user data")
    with pytest.raises(UserError, match="another --out"):
        start_run(tmp_path, SETTINGS)
    assert (tmp_path / name).read_bytes() == b"user data"


def test_labels_are_read_from_current_and_earlier_formats(tmp_path):
    assert read_labels(tmp_path) == {}
    (tmp_path / "trial.json").write_text(json.dumps({"status": "done", "varied": {"data.augment": True}}))
    assert read_labels(tmp_path) == {"data.augment": True}
    write_labels(tmp_path, {"training.seed": 1})
    assert read_labels(tmp_path) == {"training.seed": 1}
