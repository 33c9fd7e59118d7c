"""The tests share one short training, and one stack shape so that few programs are compiled."""

import dataclasses
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import tifffile
from scipy import ndimage

from resmatch_jax import UserError, open_image, restore_isotropic, write_image
from resmatch_jax.data.metadata import ImageMetadata
from resmatch_jax.evaluation.metrics import compute_ause, compute_coverage, psnr
from resmatch_jax.isotropic.demo import simulate_stack
from resmatch_jax.isotropic.fitting import channel
from resmatch_jax.isotropic.prediction import fusion, tiled
from resmatch_jax.isotropic.result import IsotropicResult
from resmatch_jax.optics.forward_operator import interpolate_planes
from resmatch_jax.optics.phantoms import ObjectDensities
from tests.isotropic.fakes import add_defect, raise_interrupt

SHAPE, RATIO = (12, 64, 48), 4.886
VOXEL = (RATIO * 0.15, 0.15, 0.15)
POSITION = {"Z": 3.0, "Y": 120.0, "X": -40.0}
SETTINGS = {"steps": 100, "megavoxels": 0.1, "widths": (16,), "most_iterations": 20, "batch_size": 8}


class Job(NamedTuple):
    directory: Path
    stack: np.ndarray
    truth: np.ndarray
    result: IsotropicResult


def simulate_dense_stack(seed, shape=SHAPE):
    return simulate_stack(shape, RATIO, specimen=ObjectDensities(60, 20, 400), seed=seed)


@pytest.fixture(scope="module", autouse=True)
def small_section_batches():
    """The last batch of sections is padded, which at the default batch size doubles the work on these small stacks."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fusion, "_CPU_PIXELS_PER_CALL", 2**14)
        yield


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """A job that is interrupted after training, and must resume without recomputing its PSF or its pairs."""
    directory = tmp_path_factory.mktemp("isotropic")
    path, (stack, truth) = directory / "cells.tif", simulate_dense_stack(0)
    write_image(path, stack.read(), "ZYX", metadata=ImageMetadata(stack.voxel_size, POSITION))
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(tiled, "plan_blocks", raise_interrupt)
        restore_isotropic(path, directory / "out", block_megavoxels=64, **SETTINGS)
    assert not (directory / "out" / "cells_isotropic.tif").exists()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(channel, "make_training_volumes", raise_interrupt)
        patch.setattr(channel, "estimate_blind_psf", raise_interrupt)
        return Job(directory, stack.read(), truth, restore_isotropic(path, directory / "out", **SETTINGS))


def restore_with_model(job, pixels, **options):
    return restore_isotropic(pixels, **{"voxel": VOXEL, "axes": "ZYX", "model": job.result.model} | options)


def test_blind_restoration_outperforms_interpolation_with_calibrated_std(job):
    _, stack, truth, result = job
    interpolated = interpolate_planes(stack, RATIO * np.arange(12), len(truth))
    assert psnr(result.volume, truth) > psnr(interpolated, truth) + 3
    error = result.volume - truth
    assert 0.85 < compute_coverage(error, result.std) < 0.995
    assert compute_ause(error, result.std)[0] < 0.15
    (summary,) = result.summary["channels"]
    assert summary["lateral_track"]["restored"]["psnr"] > summary["lateral_track"]["prior"]["psnr"]
    assert summary["feature_fwhm_um"]["after"]["z"] < 0.7 * summary["feature_fwhm_um"]["before"]["z"]
    assert result._repr_png_().startswith(b"\x89PNG")


def test_output_files_have_isotropic_metadata(job):
    out = job.directory / "out"
    volume = open_image(out / "cells_isotropic.tif")
    assert volume.shape == (int(11 * RATIO) + 1, 64, 48)
    assert volume.voxel_size == pytest.approx(dict.fromkeys("ZYX", 0.15))
    assert volume.metadata.position == pytest.approx(POSITION)
    assert json.loads((out / "isotropic.json").read_text())["z_ratio"] == pytest.approx(RATIO, rel=1e-5)
    assert (out / "report.html").read_text().count("data:image/") >= 4
    assert not (out / ".stages").exists()


def test_finished_job_is_reused_and_other_jobs_are_rejected(job, monkeypatch):
    directory, stack, _, result = job
    monkeypatch.setattr(channel, "train_channel_model", raise_interrupt)
    repeated = restore_isotropic(directory / "cells.tif", directory / "out", **SETTINGS)
    np.testing.assert_array_equal(repeated.volume, result.volume)
    with pytest.raises(UserError, match=r"differed in training\.seed"):
        restore_isotropic(directory / "cells.tif", directory / "out", seed=1, **SETTINGS)
    with pytest.raises(UserError, match="another --out"):
        restore_with_model(job, stack + 1, out=directory / "out")


def test_saved_model_preserves_units_of_another_stack(job):
    stack, truth = simulate_dense_stack(1)
    result = restore_with_model(job, 7 * stack.read() + 1000, model=job.directory / "out" / "model")
    interpolated = interpolate_planes(stack.read(), RATIO * np.arange(12), len(truth))
    assert psnr(result.volume, 7 * truth + 1000) > psnr(interpolated, truth) + 3
    assert compute_coverage(result.volume - 7 * truth - 1000, result.std) > 0.85


def test_tiled_result_matches_untiled(job):
    stack, truth = simulate_dense_stack(2, (21, 64, 48))
    untiled, blockwise = (restore_with_model(job, stack.read(), block_megavoxels=size) for size in (32, 0.05))
    difference = np.sqrt(np.mean((untiled.volume - blockwise.volume) ** 2))
    assert 0 < difference < 0.1 * np.sqrt(np.mean((untiled.volume - truth) ** 2))
    assert np.abs(untiled.volume - blockwise.volume).max() < 0.03 * np.ptp(truth)


def test_axis_order_is_preserved(job):
    _, stack, _, result = job
    model = dataclasses.replace(result.model, channels=result.model.channels * 2)
    series = np.stack([np.stack([stack, 3 * stack])] * 2).transpose(2, 1, 0, 3, 4)
    volume = restore_with_model(job, series, axes="ZCTYX", model=model).volume
    assert volume.shape == (len(result.volume), 2, 2, 64, 48)
    np.testing.assert_allclose(volume[:, 1, 1], 3 * volume[:, 0, 0], rtol=0.01)
    np.testing.assert_allclose(volume[:, 0, 1], result.volume, atol=0.02 * np.ptp(result.volume))


def test_bead_position_and_intensity_are_preserved(job):
    z, y, x = np.ogrid[:12, :64, :48]
    bead = np.exp2(-4 * ((z * RATIO - 31.3) ** 2 / 10**2 + ((y - 20.0) ** 2 + (x - 30.5) ** 2) / 2.6**2))
    volume = restore_with_model(job, np.random.default_rng(0).poisson(1000 * bead) + 100.0).volume - 100
    np.testing.assert_allclose(
        ndimage.center_of_mass(volume * (volume > 0.1 * volume.max())), [31.3, 20, 30.5], atol=0.4
    )
    assert volume[20:44, 14:27, 24:38].sum() == pytest.approx(1000 * RATIO * bead.sum(), rel=0.15)


def test_pure_noise_gives_no_structure(job):
    volume = restore_with_model(job, np.random.default_rng(0).normal(100, 4, SHAPE)).volume
    assert volume.mean() == pytest.approx(100, abs=1.5)
    assert volume.std() < 0.4 * 4


def test_empty_end_planes_do_not_affect_intensity_scale(job):
    _, stack, _, result = job
    volume = restore_with_model(job, np.concatenate([0 * stack[:1], stack[1:-1], 0 * stack[:1]])).volume
    assert np.abs(volume[0]).mean() < 5
    assert volume[20:34].mean() - 100 == pytest.approx(result.volume[20:34].mean() - 100, rel=0.05)


def test_constant_channel_and_lone_hot_pixel_give_finite_results(job):
    stack = np.zeros((2, *SHAPE))
    stack[1, 5, 30, 30] = 60_000
    model = dataclasses.replace(job.result.model, channels=job.result.model.channels * 2)
    result = restore_with_model(job, stack, axes="CZYX", model=model)
    assert np.isfinite(result.volume).all() and np.isfinite(result.std).all()
    assert np.abs(result.volume[0]).max() <= 0.01 and np.abs(result.volume[1, :, :8]).max() <= 120


def test_integer_output_reports_clipped_fraction(job):
    _, stack, _, result = job
    clipped = restore_with_model(job, stack, dtype="uint8")
    np.testing.assert_allclose(clipped.volume, np.minimum(result.volume, 255), atol=0.6)
    assert clipped.summary["clipped_share"] == pytest.approx(np.mean(result.volume > 255.5), rel=0.05)
    with pytest.raises(UserError, match="--dtype float32"):
        restore_with_model(job, stack / stack.max(), dtype="uint16")


@pytest.mark.parametrize("defect", ["deskewed", "zero_border", "hot_pixels", "aggregate", "saturated"])
def test_defects_have_only_local_effects(job, defect):
    stack = add_defect(job.stack, defect)
    result = restore_with_model(job, stack)
    nearest_planes = np.rint(np.arange(len(job.truth)) / RATIO).astype(int)
    is_changed = (stack != job.stack)[nearest_planes]
    is_distant = ~ndimage.maximum_filter(is_changed, (21, 9, 9))
    assert (
        psnr(result.volume[is_distant], job.truth[is_distant])
        > psnr(job.result.volume[is_distant], job.truth[is_distant]) - 0.3
    )
    assert 0.65 < np.median(result.std[is_distant]) / np.median(job.result.std[is_distant]) < 1.3

    is_padding = stack[nearest_planes] == 0
    assert not result.volume[is_padding].any() and not result.std[is_padding].any()
    if defect in ("hot_pixels", "saturated"):
        assert compute_coverage((result.volume - job.truth)[is_changed], result.std[is_changed]) > 0.9
    if defect == "saturated":
        assert result.summary["channels"][0]["invalid_fractions"]["saturated"] == np.mean(stack == stack.max())
        assert "saturated" in result.summary["warnings"][0]


def test_model_rejects_other_voxel_size_or_channel_count(job):
    with pytest.raises(UserError, match=r"trained on 0\.7329 × 0\.15"):
        restore_with_model(job, job.stack, voxel=(0.3, 0.15, 0.15))
    with pytest.raises(UserError, match="2 channels"):
        restore_with_model(job, np.stack([job.stack] * 2), axes="CZYX")


@pytest.mark.parametrize(
    ("shape", "voxel", "message"),
    [
        ((4, 64, 64), VOXEL, r"bad\.tif has 4 planes along Z"),
        ((64, 64), VOXEL, r"bad\.tif.*no planes along Z"),
        ((12, 64, 64), None, r"bad\.tif.*--voxel Z Y X"),
        ((12, 64, 20), VOXEL, r"bad\.tif.*too small"),
        ((12, 64, 64), (500, 0.1, 0.1), r"bad\.tif.*ratio"),
        ((12, 64, 64), VOXEL, r"bad\.tif has NaN"),
    ],
)
def test_invalid_stacks_are_rejected_before_writing(tmp_path, shape, voxel, message):
    tifffile.imwrite(tmp_path / "bad.tif", np.full(shape, np.nan, np.float32), photometric="minisblack")
    with pytest.raises(UserError, match=message):
        restore_isotropic(tmp_path / "bad.tif", tmp_path / "out", voxel=voxel, axes="ZYX"[-len(shape) :])
    assert not (tmp_path / "out").exists()


def test_unusable_lpips_options_are_rejected_before_writing(job, tmp_path):
    for options, message in [
        ({"lpips_backbone": "vgg"}, "alexnet or vgg16"),
        ({"lpips_backbone": "vgg16"}, "when a model is trained"),
        ({"lpips_backbone": "vgg16", "backbones": tmp_path, "model": None}, "does not exist"),
    ]:
        with pytest.raises(UserError, match=message):
            restore_with_model(job, job.stack, out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
