import pytest

import resmatch_jax
from resmatch_jax.cli import main
from resmatch_jax.errors import UserError
from resmatch_jax.published import downloads
from tests.published.fakes import encode_result_archive


def read_all_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_data_and_weights_are_downloaded_once(server, tmp_path, capsys):
    out = tmp_path / "out"
    for _ in range(2):
        main(["download", "ccp", "--out", str(out)])
    assert sorted(path.name for path in out.iterdir()) == ["ccp", "ccp_best_model.pth"]
    assert read_all_files(out / "ccp") == read_all_files(tmp_path / "served" / "ccp")
    assert len(server.requested_paths) == 2
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize("cause", ["checksum is wrong", "interrupted", "404"])
def test_failed_transfer_leaves_no_file_and_can_be_retried(server, tmp_path, capsys, cause):
    valid_files, out = dict(server.files), tmp_path / "out"
    server.truncate_responses = cause == "interrupted"
    server.files = {"checksum is wrong": {"/data/ccp.zip": b"other"}, "404": {}}.get(cause, valid_files)
    with pytest.raises(SystemExit, match="2"):
        main(["download", "ccp", "--out", str(out)])
    assert cause in capsys.readouterr().err
    assert not list(out.iterdir())

    server.files, server.truncate_responses = valid_files, False
    assert (resmatch_jax.download("ccp", out, only="data").data / "test").is_dir()


def test_download_falls_back_to_the_second_url(server, tmp_path, monkeypatch):
    monkeypatch.delenv("RESMATCH_MIRROR")
    monkeypatch.setattr(downloads, "SERVER_URL", f"{server.url}/down")
    monkeypatch.setattr(downloads, "ZENODO_URL", f"{server.url}/second")
    server.files["/second/ccp_best_model.pth"] = b"weights"
    assert resmatch_jax.download("ccp", tmp_path, only="weights").weights.read_bytes() == b"weights"
    assert server.requested_paths == ["/down/checkpoints/ccp/best_model.pth", "/second/ccp_best_model.pth"]


def test_fallback_urls_name_the_current_zenodo_records():
    assert "/records/21876266/" in downloads.ZENODO_URL and "/records/21721986/" in downloads.ZENODO_RESULTS_URL


def test_existing_archive_is_used_and_preserved(server, tmp_path):
    (tmp_path / "ccp.zip").write_bytes(server.files["/data/ccp.zip"])
    assert (resmatch_jax.download("ccp", tmp_path, only="data").data / "val").is_dir()
    assert (tmp_path / "ccp.zip").exists() and not server.requested_paths


def test_unrelated_files_are_never_replaced(server, tmp_path):
    (tmp_path / "ccp_best_model.pth").write_text("mine")
    (tmp_path / "ccp").mkdir()
    for only, cause in (("weights", "checksum is not the published one"), ("data", "has no train_crop")):
        with pytest.raises(UserError, match=cause):
            resmatch_jax.download("ccp", tmp_path, only=only)
    assert (tmp_path / "ccp_best_model.pth").read_text() == "mine"
    with pytest.raises(UserError, match="ccp, er, factin"):
        resmatch_jax.download("actin", tmp_path)


def test_result_stacks_are_downloaded_once_under_their_zenodo_name(server, tmp_path, monkeypatch):
    monkeypatch.delenv("RESMATCH_MIRROR")
    monkeypatch.setattr(downloads, "ZENODO_RESULTS_URL", f"{server.url}/record")
    server.files["/record/mtNoisy_test_val_result_samples.zip"] = encode_result_archive()
    for _ in range(2):
        main(["download", "mt_noisy", "--only", "results", "--out", str(tmp_path / "out")])
    expected = {f"mt_noisy_results/{s}_result_samples/{s}_{n}.tif" for s in ("test", "val") for n in range(2)}
    assert {path.as_posix() for path in read_all_files(tmp_path / "out")} == expected
    assert len(server.requested_paths) == 1


@pytest.mark.parametrize("content", [b"<html>", encode_result_archive(["test"])], ids=["not a zip", "incomplete"])
def test_invalid_result_archive_is_rejected_with_a_working_remedy(server, tmp_path, content):
    filename = "ccp_test_val_result_samples.zip"
    server.files[f"/results/{filename}"] = content
    with pytest.raises(UserError, match=f"{filename} is not the authors' archive.*Delete it"):
        resmatch_jax.download("ccp", tmp_path, only="results")
    (tmp_path / filename).unlink()
    server.files[f"/results/{filename}"] = encode_result_archive()
    assert (resmatch_jax.download("ccp", tmp_path, only="results").results / "val_result_samples").is_dir()
