import io
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image as PillowImage

from resmatch_jax.artifacts.outputs import OutputGroup, is_output_current, write_output
from resmatch_jax.artifacts.provenance import read_output_provenance, sign_provenance
from resmatch_jax.data.writers import write_image
from resmatch_jax.errors import UserError


def write_result(path, **provenance):
    write_image(path, np.zeros((2, 2)), "YX", provenance=sign_provenance(provenance))
    return path


def encode_png(value):
    PillowImage.new("L", (2, 2), value).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


@pytest.mark.parametrize("name", ["a.tif", "a.zarr"])
@pytest.mark.parametrize("provenance", [None, {"seed": 1}])
def test_users_image_is_never_replaced(tmp_path, name, provenance):
    write_image(tmp_path / name, np.zeros((2, 2)), "YX", provenance=provenance)
    with pytest.raises(UserError, match=r"is not a result of resmatch.*Move or delete it"):
        is_output_current(tmp_path / name, {"seed": 0}, (), overwrite=True)


def test_own_result_is_skipped_or_requires_overwrite(tmp_path):
    path = write_result(tmp_path / "a.tif", seed=0, shape=(1, 2))
    assert is_output_current(path, {"seed": 0, "shape": (1, 2), "metadata": "new", "new_option": None}, (), False)
    assert not is_output_current(path, {"seed": 0, "new_option": 1}, (), overwrite=True)
    with pytest.raises(UserError, match=r"another seed.*--overwrite"):
        is_output_current(path, {"seed": 1}, (), overwrite=False)


@pytest.mark.parametrize("name", ["report.html", "metrics.json", "table.csv", "figure.png"])
def test_write_output_replaces_only_unmodified_own_file(tmp_path, name):
    for seed in (0, 1):
        write_output(tmp_path / name, encode_png(seed), {"seed": seed})
        assert is_output_current(tmp_path / name, {"seed": seed}, (), overwrite=False)
    assert PillowImage.open(io.BytesIO((tmp_path / name).read_bytes())).getpixel((0, 0)) == 1
    (tmp_path / name).write_bytes(encode_png(7))
    with pytest.raises(UserError, match="has been modified"):
        write_output(tmp_path / name, encode_png(2))
    assert (tmp_path / name).read_bytes() == encode_png(7)


def test_legacy_marker_identifies_output_without_provenance(tmp_path):
    (tmp_path / "metrics.json").write_text('{"interpolation_psnr": 1}')
    write_output(tmp_path / "metrics.json", b"{}", legacy_marker=b"interpolation_psnr")
    assert json.loads((tmp_path / "metrics.json").read_text()) == {}


def test_group_removes_only_own_stale_files_and_only_after_success(tmp_path):
    stale, consistent = write_result(tmp_path / "stale.zarr", model=0), write_result(tmp_path / "same.tif", model=1)
    (foreign := tmp_path / "notes.txt").write_text("mine")
    write_output(report := tmp_path / "report.html", b"", {"model": 0})
    related = {key: {"model": 1} for key in [stale, consistent, foreign, report, tmp_path / "absent.tif"]}
    arguments = tmp_path / "a", {tmp_path / "a.tif": {"model": 1}}, related
    with pytest.raises(UserError, match=r"stale\.zarr.*--overwrite"):
        OutputGroup(*arguments).create_plan()
    with pytest.raises(KeyboardInterrupt), OutputGroup(*arguments, overwrite=True).acquire_plan():
        raise KeyboardInterrupt
    with OutputGroup(*arguments, overwrite=True).acquire_plan() as plan:
        assert plan == ([tmp_path / "a.tif"], [], [stale, report])
    assert sorted(tmp_path.iterdir()) == [foreign, consistent]


def test_concurrent_jobs_write_group_once(tmp_path):
    group, barrier = OutputGroup(tmp_path / "a", {tmp_path / "a.zarr": {"seed": 0}}), threading.Barrier(3)

    def run_job(_):
        barrier.wait()
        with group.acquire_plan() as plan:
            return len([write_result(path, seed=0) for path in plan.pending])

    with ThreadPoolExecutor(3) as pool:
        assert sum(pool.map(run_job, range(3))) == 1
    assert [read_output_provenance(path)["seed"] for path in tmp_path.iterdir()] == [0]
