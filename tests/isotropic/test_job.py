import pytest

from resmatch_jax import UserError
from resmatch_jax.isotropic.job import acquire_job_directory, load_or_compute, resolve_output_directory
from resmatch_jax.storage.atomic import write_bytes


@pytest.fixture(params=["local", "bucket"])
def output_directory(request, tmp_path):
    if request.param == "bucket":
        request.getfixturevalue("bucket")
    return resolve_output_directory("gs://in-memory/out" if request.param == "bucket" else tmp_path / "out")


def raise_interrupt():
    raise KeyboardInterrupt


def run_job(directory, seed, first_stage=lambda: {"value": 3}, second_stage=dict):
    with acquire_job_directory(directory, "job", {"seed": seed}, ["report.html", "volume.tif"]) as stages:
        value = load_or_compute(stages / "first", first_stage)["value"]
        load_or_compute(stages / "second", second_stage)
        write_bytes(directory / "report.html", b"report")
        write_bytes(directory / "volume.tif", b"volume")
    return value


def test_job_resumes_cached_stages(output_directory):
    with pytest.raises(KeyboardInterrupt):
        run_job(output_directory, 0, second_stage=raise_interrupt)
    with pytest.raises(UserError, match=r"seed was 0 and is now 1.*delete \.stages/job from"):
        run_job(output_directory, 1)
    assert run_job(output_directory, 0, first_stage=raise_interrupt) == 3
    assert not (output_directory / ".stages").exists()


def test_other_job_runs_after_listed_outputs_are_deleted(output_directory):
    run_job(output_directory, 0)
    with pytest.raises(UserError, match=r"delete report\.html, volume\.tif from"):
        run_job(output_directory, 1)
    for name in ("report.html", "volume.tif"):
        (output_directory / name).unlink()
    assert run_job(output_directory, 1, first_stage=lambda: {"value": 4}) == 4


def test_job_preserves_unrelated_files(output_directory):
    write_bytes(output_directory / "report.html", b"user data")
    with pytest.raises(UserError, match=r"report\.html, not written by"):
        run_job(output_directory, 0)
    assert (output_directory / "report.html").read_bytes() == b"user data"


def test_output_directory_inside_a_file_is_rejected(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="file is a file"):
        resolve_output_directory(tmp_path / "file/out")
