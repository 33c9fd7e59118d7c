import json
import shutil

import numpy as np
import pytest
import tifffile

import resmatch_jax
from resmatch_jax.cli import main
from resmatch_jax.config import load_config
from resmatch_jax.errors import UserError
from resmatch_jax.preprocessing.intensity import Normalization
from resmatch_jax.published.two_plane import open_two_plane_input
from resmatch_jax.superres import metadata
from resmatch_jax.superres.config import Config, NetworkConfig
from resmatch_jax.superres.fitting.published_data import load_published_data
from resmatch_jax.superres.model import Model
from tests.published.fakes import create_two_plane_image, use_identity_network, write_subset


@pytest.fixture
def identity_model(monkeypatch):
    use_identity_network(monkeypatch)
    units = metadata.FixedNormalization(Normalization(102, 4), Normalization(102, 4), (102, 102), (4, 4))
    return Model(
        metadata.ModelMetadata(NetworkConfig("paper", 1), 2, units=units),
        {"gain": {"kernel": np.ones((1, 1), np.float32)}},
    )


@pytest.fixture(scope="module")
def noisy_subset(tmp_path_factory):
    """A subset like mt_noisy, in which the four copies of an input pixel differ."""
    return write_subset(tmp_path_factory.mktemp("data") / "mt_noisy", noise_std=3)


def test_paper_method_reads_the_stored_input_plane_and_upsamples_raw_images(identity_model, noisy_subset, tmp_path):
    summary = resmatch_jax.predict(noisy_subset / "test", tmp_path, model=identity_model, moment_samples=2)
    stored = tifffile.imread(noisy_subset / "test" / "test_1.tif")[1]
    assert len(summary.written) == 4
    np.testing.assert_allclose(tifffile.imread(tmp_path / "test_1_mean.tif"), stored, atol=1e-3)
    np.testing.assert_allclose(
        identity_model.predict(noisy_subset / "test" / "test_1.tif", moment_samples=2).mean, stored, atol=1e-3
    )

    repeated = create_two_plane_image(0)[1]
    np.testing.assert_allclose(identity_model.predict(repeated[::2, ::2], moment_samples=2).mean, repeated, atol=1e-3)
    with pytest.raises(UserError, match="every pixel repeated"):
        identity_model.predict(repeated)


def test_input_is_opened_on_the_camera_grid(tmp_path):
    path = write_subset(tmp_path) / "test" / "test_0.tif"
    np.testing.assert_array_equal(open_two_plane_input(path, None, None).read(), tifffile.imread(path)[1, ::2, ::2])


def test_two_planes_outside_a_subset_require_the_two_plane_flag(identity_model, noisy_subset, tmp_path):
    for split in ("test", "train_crop"):
        (tmp_path / split).mkdir()
    path = shutil.copy(noisy_subset / "test" / "test_0.tif", tmp_path / "test")
    with pytest.raises(UserError, match="--axes"):
        resmatch_jax.predict(path, tmp_path / "out", model=identity_model)
    assert open_two_plane_input(noisy_subset / "test" / "test_0.tif", "CYX", None) is None

    resmatch_jax.predict(path, tmp_path / "out", model=identity_model, two_plane=True, moment_samples=2)
    assert tifffile.imread(tmp_path / "out" / "test_0_mean.tif").shape == (64, 64)


def test_evaluate_scores_the_test_split_and_explains_missing_metrics(identity_model, noisy_subset, tmp_path):
    identity_model.save(tmp_path / "model")
    flags = f"--metrics paper --moment-samples 2 --samples 1 --data {noisy_subset} --model {tmp_path}/model"
    main(["evaluate", "--backbones", str(tmp_path), "--out", str(tmp_path), *flags.split()])
    scores = json.loads((tmp_path / "metrics.json").read_text())

    target, stored = tifffile.imread(noisy_subset / "test" / "test_0.tif").reshape(2, -1).astype(float)
    error = target - np.polyval(np.polyfit(stored, target, 1), stored)
    assert [plane["name"] for plane in scores["planes"]] == ["test_0", "test_1"]
    assert scores["planes"][0]["psnr"] == pytest.approx(20 * np.log10(np.ptp(target) / error.std()), abs=1e-3)
    assert 0 < scores["micro_ms_ssim"] < 1 and scores["frc_resolution"] > 2
    assert scores["lpips"] is scores["sample_lpips"] is scores["fid"] is scores["sample_fid"] is None
    assert scores["lpips_backbone"] == "alexnet" and "alexnet-owt" in scores["missing"]["lpips"]
    assert "fid is missing" in (tmp_path / "report.html").read_text("utf-8")


def test_crops_with_an_odd_origin_are_realigned(tmp_path):
    data = load_published_data(write_subset(tmp_path), Config())
    for validation, split in enumerate(("train_crop", "val_crop")):
        plane = data._get_plane_pairs(validation)[1]
        target, stored = tifffile.imread(tmp_path / split / f"{split}_1.tif")
        np.testing.assert_array_equal(plane.read_input_block().pixels, stored[1:-1:2, ::2])
        np.testing.assert_array_equal(plane.read_target_block().pixels, target[1:-1])


def test_training_crops_have_the_resolution_that_the_method_reads(noisy_subset):
    for name, target_size in (("unet", 32), ("fast", 64)):
        crop = load_published_data(noisy_subset, Config(NetworkConfig(name))).make_crop_sampler(32, False)(
            np.random.default_rng(0)
        )
        assert (crop["observed"].shape, crop["target"].shape) == ((32, 32), (target_size, target_size))


def test_paper_method_trains_on_the_stored_crops_without_reading_the_test_split(identity_model, noisy_subset, tmp_path):
    subset = shutil.copytree(noisy_subset, tmp_path / "subset")
    for split in ("test", "val"):
        (subset / split / f"{split}_0.tif").write_text("corrupt")
    data = load_published_data(subset, load_config(Config(), "paper-mt_noisy"))
    crop, units = data.make_crop_sampler(64, validation=False)(np.random.default_rng(0)), data.metadata.units
    denormalized = np.stack([units.target.denormalize(crop["target"]), units.input.denormalize(crop["observed"])])
    assert any(
        np.allclose(denormalized, tifffile.imread(path), atol=1e-2) for path in (subset / "train_crop").iterdir()
    )

    settings = {"steps": 2, "batch_size": 2, "patch": 16, "validations": 1, "sampling_steps": 1, "calibration_crops": 1}
    model = resmatch_jax.train(tmp_path / "run", data=subset, config="paper-mt_noisy", **settings)
    data_record = json.loads((tmp_path / "run" / "run.json").read_text())["fields"]
    assert (data_record["training_fields"], data_record["validation_fields"]) == (11, ["val_crop_0", "val_crop_1"])
    assert model.description.scale == 2 and model.description.calibration and model.params["gain"]["kernel"] != 1


@pytest.mark.parametrize(
    ("subset", "crops"), {"ccp": 3120, "er": 4240, "factin": 2800, "mt": 3200, "mt_noisy": 3200}.items()
)
def test_presets_are_200_epochs_on_the_authors_grid(subset, crops):
    config = load_config(Config(), f"paper-{subset}")
    assert config.training.steps * config.training.batch_size == 200 * crops
    assert (config.network.name, config.network.sampling_steps) == ("paper", 19)
