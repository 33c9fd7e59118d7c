"""Properties of the shipped models. Most tests use 128² inputs, so that they share a compiled program."""

import numpy as np
import pytest
import tifffile
from scipy import ndimage

import resmatch_jax
from benchmarks import reference_imaging as reference
from resmatch_jax.artifacts.model_directory import SHIPPED_MODELS_DIRECTORY
from resmatch_jax.evaluation import metrics
from resmatch_jax.evaluation.sample_metrics import compute_box_coverage
from resmatch_jax.optics.phantoms import generate_cell_phantom
from resmatch_jax.superres.evaluate import upsample_cubic

MODEL_NAMES = ["general-2x", "widefield-2x"]
RADIUS = np.hypot(*np.mgrid[-128:128, -128:128])  # result pixels from the center


@pytest.fixture(scope="module", params=MODEL_NAMES)
def each_model(request, shipped_model):
    return shipped_model if request.param == shipped_model.name else resmatch_jax.load(request.param)


def simulate_cell(fwhm=3, photons=30, psf="Airy", size=256):
    specimen = generate_cell_phantom(size, seed=1)
    return reference.simulate_pair(photons * specimen / specimen.mean(), fwhm, psf, np.random.default_rng(0))


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_size_is_at_most_5_mb(name):
    assert 0 < sum(path.stat().st_size for path in (SHIPPED_MODELS_DIRECTORY / name).iterdir()) <= 5_000_000


@pytest.mark.parametrize(("fwhm", "photons", "psf"), [(1.5, 10, "Airy"), (3, 30, "Gaussian"), (7, 200, "Airy")])
def test_default_beats_the_best_smoothing_with_calibrated_intervals(shipped_model, fwhm, photons, psf):
    observed, target = simulate_cell(fwhm, photons, psf)
    result = shipped_model.predict(observed, samples=4)
    smoothing_error = reference.compute_min_smoothing_error(upsample_cubic(observed, 2), target)
    assert 10 * np.log10(smoothing_error / np.mean((result.mean - target) ** 2)) > 2
    assert 0.9 < metrics.compute_coverage(target - result.mean, result.std) < 0.995
    assert all(compute_box_coverage(result.samples, target, size) > 0.88 for size in (4, 16))
    assert result.mean.mean() == pytest.approx(target.mean(), rel=0.01)


def test_default_does_not_brighten_spots_without_haze(shipped_model):
    specimen = np.full((256, 256), 10.0)
    specimen[32::64, 32::64] = 100_000
    observed, _ = reference.simulate_pair(specimen, 3, "Gaussian", np.random.default_rng(0))
    sums = (shipped_model.predict(observed).mean - 10).reshape(4, 64, 4, 64)[:, 12:52, :, 12:52].sum((1, 3))
    np.testing.assert_allclose(sums, 100_000, rtol=0.05)


def test_default_adds_no_mesh_or_rim_to_a_uniform_disc(shipped_model):
    observed, _ = reference.simulate_pair(5 + 5.0 * (RADIUS < 100), 3, "Airy", np.random.default_rng(0))
    mean = shipped_model.predict(observed).mean
    assert mean[RADIUS < 85].std() < 0.25 and mean[(RADIUS > 85) & (RADIUS < 95)].mean() < 10.15


def test_std_has_no_grid(each_model):
    log_std = np.log(each_model.predict(np.random.default_rng(0).normal(size=(128, 128))).std)
    detail = (log_std - ndimage.uniform_filter(log_std, 8))[16:-16, 16:-16]
    assert detail.reshape(28, 8, 28, 8).mean((0, 2)).std() < 0.005


def test_specialist_beats_interpolation_against_sim(real_data_directory):
    directory = real_data_directory / "biosr-real/mt"
    observed, sim = (tifffile.imread(directory / name).astype("f4") for name in ("widefield_05.tif", "sim.tif"))
    observed, sim = observed[128:256, 128:256], sim[256:512, 256:512]
    mean = resmatch_jax.load("widefield-2x").predict(observed).mean
    assert metrics.range_invariant_psnr(mean, sim) > metrics.range_invariant_psnr(upsample_cubic(observed, 2), sim) + 3


def test_results_follow_gain_and_offset(shipped_model, observed):
    original, mapped = (shipped_model.predict(image, samples=4) for image in (observed, 0.01 * observed + 300))
    np.testing.assert_allclose(mapped.mean, 0.01 * original.mean + 300, atol=2e-3)
    np.testing.assert_allclose(mapped.samples, 0.01 * original.samples + 300, atol=4e-3)
    np.testing.assert_allclose(mapped.std, 0.01 * original.std, atol=2e-3)


@pytest.mark.parametrize("defect", ["aggregate", "soft padding", "two padding values"])
def test_defect_does_not_change_distant_pixels(each_model, defect):
    observed, target = simulate_cell()
    observed, modified = observed + 500, observed + 500
    if defect == "aggregate":
        modified += (
            100 * np.ptp(observed) * ndimage.gaussian_filter(1.0 * (np.hypot(*np.mgrid[-12:116, -12:116]) < 5), 1.5)
        )
    else:
        modified[:12] *= np.linspace(-10, 0.6, 12).clip(0)[:, None] if defect == "soft padding" else 0
        modified[:, :8] = modified[:, :8] if defect == "soft padding" else 100
    expected, actual = (each_model.predict(image) for image in (observed, modified))
    distant = np.s_[120:, 120:]
    assert np.median(actual.std[distant] / expected.std[distant]) == pytest.approx(1, abs=0.1)
    errors = [np.mean((result.mean - 500 - target)[distant] ** 2) for result in (actual, expected)]
    assert 10 * np.log10(errors[0] / errors[1]) < 0.2


def test_bright_or_bleached_frame_does_not_change_other_frames(each_model, observed):
    gains = np.float32([1, 30, 0.03])[:, None, None]
    expected, series = each_model.predict(observed), each_model.predict(100 + gains * observed, "TYX")
    np.testing.assert_allclose((series.mean - 100) / gains - expected.mean, 0, atol=1e-3 * np.ptp(expected.mean))
    np.testing.assert_allclose(series.std / gains / expected.std, 1, atol=1e-2)


def test_tiles_equal_the_whole_image(shipped_model, observed):
    image = np.tile(observed[:13], 5)[:, :613] * np.where(np.arange(613) < 300, 1, 0.05)
    whole, tiled = (shipped_model.predict(image, samples=1, tile=tile) for tile in (1024, 64))
    for name in ("mean", "std", "samples"):
        expected = getattr(whole, name)
        np.testing.assert_allclose(getattr(tiled, name), expected, atol=1e-4 * np.ptp(expected))


def test_sample_depends_on_its_seed_and_frame(shipped_model, observed):
    single, other_seed = (shipped_model.predict(observed, samples=4, seed=seed).samples for seed in (0, 1))
    series = shipped_model.predict(np.stack([observed, observed]), "TYX", samples=4)
    assert (series.axes, series.samples.shape) == ("TYX", (4, 2, 256, 256))
    np.testing.assert_allclose(series.samples[:, 0], single, atol=0.02)
    np.testing.assert_array_equal(series.mean[0], series.mean[1])
    assert min(abs(single[0] - other).mean() for other in (single[1], other_seed[0], series.samples[0, 1])) > 1


@pytest.mark.parametrize("axes", ["TCZYX", "ZTYXC", "CXZYT"])
def test_any_stored_order_round_trips(shipped_model, observed, axes):
    canonical = (observed[:32, :48] * np.arange(1, 9).reshape(1, 2, 4, 1, 1)).astype("f4")
    order = ["TCZYX".index(axis) for axis in axes]
    result = shipped_model.predict(canonical.transpose(order), axes)
    channel = shipped_model.predict(canonical[0, 1], "ZYX")
    assert result.axes == axes
    np.testing.assert_allclose(result.mean.transpose(np.argsort(order))[0, 1], channel.mean, atol=0.05)


def test_noise_gives_no_structure(each_model):
    assert each_model.predict(np.random.default_rng(0).normal(100, 4, (128, 128))).mean.std() < 0.1 * 4


def test_degenerate_images_give_finite_results(shipped_model):
    constant = shipped_model.predict(np.full((128, 128), 7.0))
    assert (constant.mean == 7).all() and (constant.std == 0).all()
    hot = np.zeros((128, 128))
    hot[40, 50] = 65535
    for image in (hot, hot[40:41, 49:52]):
        result = shipped_model.predict(image, "YX")
        assert np.isfinite(result.mean).all() and np.isfinite(result.std).all()


def test_psf_fwhm_brings_an_oversampled_image_into_range(shipped_model):
    observed, target = simulate_cell(fwhm=15, photons=100)
    with pytest.raises(resmatch_jax.UserError, match="--psf-fwhm"):
        shipped_model.predict(simulate_cell(fwhm=24, photons=100, size=512)[0])
    result = shipped_model.predict(observed, pixel_size=0.02, psf_fwhm=0.3)
    smoothing_error = reference.compute_min_smoothing_error(upsample_cubic(observed, 2), target)
    assert 10 * np.log10(smoothing_error / np.mean((result.mean - target) ** 2)) > 3
    assert metrics.compute_coverage(target - result.mean, result.std) > 0.85


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("general-2x", {"psf_fwhm": 0.2}, "Pass --pixel-size too"),
        ("general-2x", {"psf_fwhm": 250, "pixel_size": 0.065}, "in µm, not nm"),
        ("widefield-2x", {"psf_fwhm": 0.2, "pixel_size": 0.065}, "not an input of this model"),
        ("widefield-2x", {"pixel_size": 0.65}, "--model general-2x"),
    ],
)
def test_invalid_optics_are_rejected_with_a_remedy(observed, name, options, message):
    with pytest.raises(resmatch_jax.UserError, match=message):
        resmatch_jax.load(name).predict(observed, **options)


def test_velocity_points_at_the_mean_and_transports_noise_to_a_sample(shipped_model, observed):
    scales = resmatch_jax.compute_intensity_scales(shipped_model, observed[:32, :48])
    y = (observed[None, :32, :48] - scales.input_offset) / scales.input_scale
    x0 = np.random.default_rng(0).normal(size=(1, 64, 96)).astype("f4")
    result = shipped_model.predict(observed[:32, :48])
    x1 = x0
    for t in np.arange(40) / 40:
        velocity = shipped_model.velocity([t], x1, y)
        if t == 0:
            mean = (x0 + velocity)[0] * scales.result_scale + scales.result_offset
            np.testing.assert_allclose(mean, result.mean, atol=1e-3 * np.ptp(result.mean))
        x1 = x1 + velocity / 40
    residual = x1[0] * scales.result_scale + scales.result_offset - result.mean
    assert residual.std() == pytest.approx(np.sqrt(np.mean(result.std**2)), rel=0.4)
