import csv
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import resmatch_jax
from resmatch_jax.artifacts.job_directory import write_labels
from resmatch_jax.cli import main
from resmatch_jax.storage.atomic import write_bytes
from resmatch_jax.storage.locks import lock_directory

TINY_MODEL = Path(__file__).parent / "stored/version-2/run"
PAIR = ("input.tif", "target.tif")


@pytest.fixture(autouse=True)
def _write_pair(tmp_path, monkeypatch, observed, truth):
    monkeypatch.chdir(tmp_path)
    for name, pixels in zip(PAIR, (observed[:48, :48], truth[:96, :96]), strict=True):
        resmatch_jax.write_image(name, pixels, "YX")


def test_command_compares_step_counts_and_escapes_names():
    name = shutil.copytree(TINY_MODEL, "=1+1 $x^$ <i>")
    main(["evaluate", "--model", name, "--steps", "1", "4", "--input", PAIR[0], "--target", PAIR[1], "--out", "out"])
    with open("out/metrics.csv", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [(row["model"], row["steps"]) for row in rows] == [(f"'{name}", "1"), (f"'{name}", "4")]
    page = Path("out/report.html").read_text("utf-8")
    assert page.count("data:image/png") == 3 and "<i>" not in page

    [row] = resmatch_jax.compare_models([TINY_MODEL], *PAIR, "out")
    assert float(rows[1]["spread"]) == pytest.approx(row["spread"], rel=1e-4) != float(rows[0]["spread"])
    assert [path.name for path in Path("out").glob("row-*")] == ["row-1"], "stale rows are deleted"


def test_runs_of_a_sweep_are_labelled_by_settings_that_differ():
    for directory, rate in (("3f2a9c1b0d", 0.001), ("77e0b6a4c2", 0.01)):
        write_labels(shutil.copytree(TINY_MODEL, Path(directory)), {"data": "cells", "training.learning_rate": rate})
    rows = resmatch_jax.compare_models(["3f2a9c1b0d", "77e0b6a4c2"], *PAIR)
    assert [row["label"] for row in rows] == ["learning_rate 0.001", "learning_rate 0.01"]
    assert rows[1]["psnr"] == pytest.approx(resmatch_jax.evaluate(TINY_MODEL, *PAIR)["psnr"])


@pytest.mark.parametrize("name", ["metrics.csv", "metrics.json", "report.html", "row-1/report.html"])
def test_unrelated_file_is_preserved(name):
    write_bytes(f"out/{name}", b'{"user": "data"}')
    with pytest.raises(resmatch_jax.UserError, match=name):
        resmatch_jax.compare_models([TINY_MODEL], *PAIR, "out")
    assert Path("out", name).read_bytes() == b'{"user": "data"}'


def test_concurrent_comparison_is_rejected():
    with lock_directory("out"), ThreadPoolExecutor() as pool:
        error = pool.submit(resmatch_jax.compare_models, [TINY_MODEL], *PAIR, "out").exception()
    assert isinstance(error, resmatch_jax.UserError) and "another job" in str(error)
