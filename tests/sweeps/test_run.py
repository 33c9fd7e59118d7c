"""Sweeps with a fake `train`, which only writes a run directory."""

import csv
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from resmatch_jax import UserError, sweep
from resmatch_jax.artifacts.job_directory import read_labels
from resmatch_jax.storage.atomic import write_bytes

CONTENT = {"train": {"target": "cells"}, "grid": {"learning_rate": [0.2, 0.1]}}
EVALUATION = {"evaluate": {"input": "cells", "target": "truth.tif"}}


def read_column(name, path="out/results.csv"):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return [row[name] for row in csv.DictReader(file)]


def raise_interrupt():
    raise KeyboardInterrupt


def test_sweep_skips_finished_trials_and_ranks_all(fake_training):
    assert [row["status"] for row in sweep(CONTENT, "out", index=1).rows] == ["done", "waiting"]
    result = sweep(CONTENT | {"grid": {"training.learning-rate": [0.3, "1e-1", 0.2]}}, "out")
    assert [config.training.learning_rate for config in fake_training.configs] == [0.1, 0.3, 0.2]
    assert read_column("validation_error_db") == ["0.1", "0.2", "0.3"]
    assert read_labels(Path("out", result.get_best_row()["run"])) == {"training.learning_rate": 0.1}


def test_failed_trial_does_not_stop_others_and_is_retried(fake_training):
    content = {"grid": {"target": ["missing", "cells"]}}
    with pytest.raises(UserError, match=r"1 of the trials failed.*\n  trial 0: missing does not exist"):
        sweep(content, "out")
    assert read_column("status") == ["done", "failed"]
    write_bytes("missing/a.tif", b"other")
    assert len(sweep(content, "out").filter_by_status("done")) == len(fake_training.configs) == 2


def test_changed_setting_or_config_file_creates_new_trial(fake_training):
    for text, overrides in [("ema: 0.5", {}), ("ema: 0.5 # same", {}), ("ema: 0.6", {}), ("ema: 0.6", {"ema": 0.7})]:
        Path("my.yaml").write_text(text)
        sweep(CONTENT, "out", index=0, config="my.yaml", **overrides)
    assert [config.training.ema for config in fake_training.configs] == [0.5, 0.6, 0.7]


def test_changed_defaults_repeat_no_trial_and_do_not_affect_resumed_one(fake_training, change_defaults):
    sweep(CONTENT, "out", index=0)
    fake_training.on_train = raise_interrupt
    with pytest.raises(KeyboardInterrupt):
        sweep(CONTENT, "out")
    assert [row["status"] for row in sweep(CONTENT, "out", collect_only=True).rows] == ["done", "unfinished"]
    fake_training.on_train = lambda: None
    change_defaults({"training.batch_size": 3})
    sweep(CONTENT | {"grid": {"learning_rate": [0.2, 0.1, 0.3]}}, "out")
    first, interrupted, resumed, added = fake_training.configs
    assert resumed == interrupted and added.training.batch_size == 3 != first.training.batch_size


def test_replaced_images_are_trained_again_and_archived_ones_are_not(fake_training):
    first = sweep(CONTENT, "out").rows
    write_bytes("cells/a.tif", b"other")
    assert {row["status"] for row in sweep(CONTENT, "out", collect_only=True).rows} == {"waiting"}
    second = sweep(CONTENT, "out").rows
    assert len({row["run"] for row in first + second}) == 4
    write_bytes("cells/a.tif", b"first")
    assert sweep(CONTENT, "out").rows == first
    shutil.rmtree("cells")
    assert sweep(CONTENT, "out").rows == second and len(fake_training.configs) == 4


def test_replaced_evaluation_images_are_scored_again_without_training(fake_training):
    unscored = sweep(CONTENT, "out").rows
    for psnr in (20, 20, 30):
        write_bytes("truth.tif", str(psnr).encode())
        assert sweep(CONTENT | EVALUATION, "out").rows[0]["psnr"] == psnr
    assert sweep(CONTENT, "out", collect_only=True).rows == unscored
    assert (len(fake_training.configs), fake_training.evaluation_count) == (2, 4)


def test_trials_with_different_validation_crops_are_ranked_separately(fake_training):
    content = CONTENT | {"grid": {"photons": [5, 50], "learning_rate": [0.2, 0.1]}}
    result = sweep(content, "out")
    assert [(row["group"], row["trial"]) for row in result.rows] == [(1, 1), (1, 0), (2, 3), (2, 2)]
    assert result.get_best_row() is None
    write_bytes("truth.tif", b"20")
    assert sweep(content | EVALUATION, "out").get_best_row()["psnr"] == 20


def test_concurrent_sweeps_share_trials_and_keep_separate_tables(fake_training):
    def run_other_sweep():
        fake_training.on_train = lambda: None
        with ThreadPoolExecutor() as pool, pytest.raises(UserError, match="trial 0: another job is running it"):
            pool.submit(sweep, CONTENT | {"grid": {"learning_rate": [0.2, 0.1, 0.3]}}, "out").result()

    fake_training.on_train = run_other_sweep
    result = sweep(CONTENT, "out")
    assert [config.training.learning_rate for config in fake_training.configs] == [0.2, 0.1, 0.3]
    assert read_column("status", f"out/{result.table_name}") == ["done", "done"]
    assert read_column("training.learning_rate") == ["0.1", "0.3", "0.2"]


@pytest.mark.parametrize("name", ["results.csv", "results.png"])
@pytest.mark.parametrize("has_results", [False, True])
def test_unrelated_file_is_preserved(fake_training, name, has_results):
    if has_results:
        sweep(CONTENT, "out", collect_only=True)
    write_bytes(f"out/{name}", b"trial,status\n1,user data")
    with pytest.raises(UserError, match=name):
        sweep(CONTENT, "out")
    assert Path("out", name).read_bytes().endswith(b"user data") and not fake_training.configs
    Path("out", name).rename("moved")
    assert len(sweep(CONTENT, "out").filter_by_status("done")) == 2


def test_table_escapes_formulas_and_separators(fake_training):
    names = ["=1+1", 'a,"b"\nc']
    sweep({"grid": {"target": names}}, "out", collect_only=True)
    assert read_column("target") == ["'=1+1", names[1]]


def test_sweep_resumes_in_bucket(fake_training, bucket):
    sweep(CONTENT, "gs://in-memory/out", index=0)
    assert len(sweep(CONTENT, "gs://in-memory/out").filter_by_status("done")) == len(fake_training.configs) == 2


def test_index_out_of_range_is_rejected():
    with pytest.raises(UserError, match="has 2 trials"):
        sweep(CONTENT, "out", index=2)
