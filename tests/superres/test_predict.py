import dataclasses
import importlib
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile

import resmatch_jax
from resmatch_jax.artifacts.provenance import sign_provenance
from resmatch_jax.cli import main
from resmatch_jax.data.writers import read_provenance, write_image
from tests.data.fakes import METADATA, build_multiscale, write_ome_zarr, write_zarr_group
from tests.superres.helpers import run_failing_command, write_tiff


@pytest.fixture(scope="module")
def fixed_model(shipped_model):
    description = dataclasses.replace(shipped_model.description, pixel_sizes=(0.06, 0.13), offset=(0.5, -1.0))
    return resmatch_jax.Model(description, shipped_model.params)


@pytest.fixture(autouse=True)
def model(fixed_model, monkeypatch):
    """Make `fixed_model` the default, so that the tests share its compiled programs."""
    module = importlib.import_module("resmatch_jax.superres.predict")
    monkeypatch.setattr(module, "load", lambda name: resmatch_jax.load(name or fixed_model))
    return fixed_model


def run_predict(*arguments):
    main(["predict", *map(str, arguments)])


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def test_command_writes_what_python_returns(tmp_path, capsys, model, observed):
    run_predict(write_tiff(tmp_path / "célula 1.TIFF", observed), "--out", tmp_path, "--samples", 2, "--seed", 3)
    expected = model.predict(observed, samples=2, seed=3)
    for kind in ("mean", "std", "samples"):
        path = tmp_path / f"célula 1_{kind}.tif"
        np.testing.assert_array_equal(tifffile.imread(path), getattr(expected, kind))
        assert resmatch_jax.open_image(path).pixel_size == pytest.approx(0.0325)
        provenance = {"model": model.fingerprint, "seed": 3, "precision": "float32", "allow_mismatch": False}
        assert read_provenance(path).items() >= provenance.items()
    output = capsys.readouterr()
    assert "célula 1_preview.png" in output.out and "Restoring: 100%" in output.err


@pytest.mark.parametrize("extension", ["tif", "zarr"])
def test_selected_channel_keeps_metadata_on_model_grid(tmp_path, observed, extension):
    write_image(tmp_path / "a.tif", np.stack([[observed, observed]] * 2), "TCYX", metadata=METADATA)
    run_predict(tmp_path / "a.tif", "--out", tmp_path, "--format", extension, "--channel", "dapi")
    image = resmatch_jax.open_image(tmp_path / f"a_std.{extension}")
    assert image.shape == (2, 1, 256, 256)
    assert image.metadata == dataclasses.replace(
        METADATA,
        voxel_size={"Y": 0.0625, "X": 0.0625},
        position={"Y": 120 - 0.5 * 0.0625, "X": -40 + 0.0625},
        channels=METADATA.channels[:1],
        zoom={"Y": 2, "X": 2},
    )


def test_mixed_sizes_share_one_program_and_equal_separate_runs(tmp_path, model, observed):
    images = {"a": observed[:65, :97], "b": observed}
    for name, image in images.items():
        write_tiff(tmp_path / "in" / f"{name}.tif", image)
    model.predict(observed)
    program_count = len(model._programs)
    summary = resmatch_jax.predict(tmp_path / "in", tmp_path, previews=1)
    assert (len(model._programs), summary.previews) == (program_count, [tmp_path / "a_preview.png"])
    for name, image in images.items():
        expected = model.predict(image).mean
        np.testing.assert_allclose(
            tifffile.imread(tmp_path / f"{name}_mean.tif"), expected, atol=1e-4 * np.ptp(expected)
        )


def test_failures_are_reported_once_per_cause_and_header_failures_first(tmp_path, capsys, observed):
    write_tiff(tmp_path / "in/good.tif", observed)
    write_tiff(tmp_path / "in/nan.tif", np.where(np.eye(128), np.nan, observed))
    for index in range(3):
        write_tiff(tmp_path / f"in/coarse{index}.tif", observed, pixel_size=6.5 + index)
    (tmp_path / "in/broken.tif").write_text("not an image")
    log = run_failing_command(capsys, "predict", tmp_path / "in", "--out", tmp_path / "out", "--previews", 0)
    before_work, _, after_work = log.partition("Restoring")
    assert "broken.tif cannot be read" in before_work and "2 more: coarse1.tif, coarse2.tif" in before_work
    assert "5 of the inputs failed" in after_work and "nan.tif has NaN" in after_work
    assert log.count("--pixel-size") == 1
    assert list_names(tmp_path / "out") == ["good_mean.tif", "good_std.tif"]


@pytest.mark.parametrize("remedy", [{"pixel_size": 0.065}, {"allow_mismatch": True}])
def test_remedies_for_pixel_size_mismatch_work_and_are_recorded(tmp_path, observed, remedy):
    path = resmatch_jax.predict(write_tiff(tmp_path / "a.tif", observed, pixel_size=6.5), tmp_path, **remedy).written[0]
    assert resmatch_jax.open_image(path).pixel_size == pytest.approx(remedy.get("pixel_size", 6.5) / 2)
    assert read_provenance(path)["allow_mismatch"] == ("allow_mismatch" in remedy)


def test_skips_current_results_and_replaces_others_only_with_overwrite(tmp_path, observed):
    write_tiff(tmp_path / "a.tif", observed)
    assert len(resmatch_jax.predict(tmp_path, tmp_path, previews=1).written) == 2
    summary = resmatch_jax.predict(tmp_path, tmp_path, samples=2)
    assert (summary.written, len(summary.skipped)) == ([tmp_path / "a_samples.tif"], 2)
    assert len(resmatch_jax.predict(tmp_path, tmp_path / "second").written) == 2

    previous = (tmp_path / "a_mean.tif").read_bytes()
    write_tiff(tmp_path / "a.tif", observed.T)
    with pytest.raises(resmatch_jax.UserError, match=r"a_mean\.tif already exists, and was made with another input"):
        resmatch_jax.predict(tmp_path, tmp_path)
    assert (tmp_path / "a_mean.tif").read_bytes() == previous
    resmatch_jax.predict(tmp_path, tmp_path, overwrite=True)
    assert (tmp_path / "a_mean.tif").read_bytes() != previous
    assert list_names(tmp_path) == ["a.tif", "a_mean.tif", "a_std.tif", "second"]


def test_plate_results_are_named_by_well_and_version_0_6_results_are_skipped(tmp_path, observed):
    for well in ("B/2/0", "B/10/0"):
        write_ome_zarr(tmp_path / "plate.zarr" / well, observed, build_multiscale("yx", [0.08, 0.08]))
    write_zarr_group(tmp_path / "plate.zarr", plate={})
    written = resmatch_jax.predict(tmp_path / "plate.zarr", tmp_path / "new").written
    assert [path.name for path in written[::2]] == ["plate_B2_0_mean.tif", "plate_B10_0_mean.tif"]
    for path in written[:2]:
        provenance = read_provenance(path) | {"software": "resmatch-jax 0.6.0", "precision": "auto"}
        del provenance["metadata"], provenance["allow_mismatch"]
        write_image(tmp_path / "old" / path.name.replace("B2_0", "s1"), observed, "YX", provenance=provenance)
    summary = resmatch_jax.predict(tmp_path / "plate.zarr", tmp_path / "old")
    assert [path.name for path in summary.skipped] == ["plate_s1_mean.tif", "plate_s1_std.tif"]


@pytest.mark.parametrize(("source", "message"), [("", "is an input"), ("a.tif", "is not a result of resmatch")])
def test_overwrite_never_replaces_users_file(tmp_path, observed, source, message):
    for name in ("a", "a_mean"):
        write_tiff(tmp_path / f"{name}.tif", observed)
    with pytest.raises(resmatch_jax.UserError, match=rf"a_mean\.tif.* {message}"):
        resmatch_jax.predict(tmp_path / source, tmp_path, overwrite=True)
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "a_mean.tif"), observed)


def test_result_in_other_format_is_removed_only_if_stale(tmp_path, observed):
    write_image(tmp_path / "image_std.zarr", observed, "YX", provenance=sign_provenance({"model": "other"}))
    assert resmatch_jax.predict(observed, tmp_path, overwrite=True).removed == [tmp_path / "image_std.zarr"]
    assert not resmatch_jax.predict(observed, tmp_path, format="zarr", overwrite=True).removed
    assert len(list_names(tmp_path)) == 4


def test_concurrent_jobs_produce_one_complete_result(tmp_path, model, observed):
    path, barrier = write_tiff(tmp_path / "in/a.tif", np.stack([observed] * 2)), threading.Barrier(2)
    expected = model.predict(path).mean

    def run_job(_):
        barrier.wait()
        return resmatch_jax.predict(path, tmp_path / "out", format="zarr", shard=(0, 1))

    with ThreadPoolExecutor(2) as pool:
        counts = sorted((len(summary.written), len(summary.skipped)) for summary in pool.map(run_job, range(2)))
    assert (counts, list_names(tmp_path / "out")) == ([(0, 2), (2, 0)], ["a_mean.zarr", "a_std.zarr"])
    np.testing.assert_array_equal(resmatch_jax.open_image(tmp_path / "out/a_mean.zarr").read(), expected)


def test_shards_share_directory_and_samples_are_independent_of_file_order(tmp_path, model, observed):
    images = {"mon": observed, "tue": observed.T}
    inputs = [write_tiff(tmp_path / day / "cell.tif", image) for day, image in images.items()]
    for index, (day, image) in enumerate(images.items()):
        summary = resmatch_jax.predict(inputs[:: 1 - 2 * index], tmp_path / "out", samples=2, shard=(index, 2))
        assert summary.written[2].name == f"{day}_cell_samples.tif"
        np.testing.assert_array_equal(tifffile.imread(summary.written[2]), model.predict(image, samples=2).samples)
    assert len(list_names(tmp_path / "out")) == 6


def test_integer_output_is_clipped_with_warning(tmp_path, capsys, model, observed):
    image = 300 * observed - 10_000
    run_predict(write_tiff(tmp_path / "a.tif", image), "--out", tmp_path, "--dtype", "uint16")
    expected = np.clip(np.rint(model.predict(image).mean), 0, 65535)
    assert (expected.min(), expected.max()) == (0, 65535)
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "a_mean.tif"), expected.astype("u2"), strict=True)
    assert "were clipped" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--samples", "1000000"], "10000"),
        (["--steps", "0"], "steps"),
        (["--model", "nowhere"], "nowhere"),
        (["--channel", "1"], "indices from 0 to 0"),
        (["--dtype", "uint16"], "Use --dtype float32"),
    ],
)
def test_rejects_invalid_options(tmp_path, capsys, observed, arguments, message):
    path = write_tiff(tmp_path / "a.tif", observed / observed.max())
    assert message in run_failing_command(capsys, "predict", path, "--out", tmp_path, *arguments)
    assert list_names(tmp_path) == ["a.tif"]
