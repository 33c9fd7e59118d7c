import jax
import numpy as np
import pytest
from scipy import ndimage

from resmatch_jax.superres.train import load_training_data, resolve_config


@pytest.mark.parametrize(
    "simulation",
    [
        {"photons": 1000.0},
        {"photons": 1000.0, "haze": 0.8, "psf_fwhm": 0.3},
        {"photons": 1000.0, "background": 2.0, "diffuse": 3.0},
        {"photons": 0.3},
    ],
    ids=["default", "blurred", "stray light", "noisy"],
)
def test_training_inputs_are_standardized_as_in_prediction(simulation):
    spots = ndimage.gaussian_filter((np.random.default_rng(0).random((2, 320, 320)) < 0.003) * 1.0, (0, 2, 2))
    config = resolve_config(None, {f"simulation.{name}": value for name, value in simulation.items()}, None)
    data = load_training_data(None, list(spots), None, config, None, None)
    batch = data.make_batch_function(96, validation=False)(0, 0, range(128))
    pairs = jax.jit(jax.vmap(data.prepare_pair))(jax.random.split(jax.random.key(0), 128), batch)
    assert np.median(pairs["observed"].std((1, 2))) == pytest.approx(1, abs=0.1)


def simulate_pairs(target, count, **settings):
    data = load_training_data(None, [target, target], None, resolve_config(None, settings, None), None, None)
    batch = data.make_batch_function(32, validation=False)(0, 0, range(count))
    return data, jax.jit(jax.vmap(data.prepare_pair))(jax.random.split(jax.random.key(0), count), batch)


def test_target_has_half_the_psf_width_and_the_intensity_of_the_input():
    frequency = 1 / 16  # cycles per target pixel
    wave = 2 + np.cos(2 * np.pi * frequency * np.arange(256)) * np.ones((256, 1))
    settings = {"psf_fwhm_pixels": 3, "confocality": 1, "haze": 0, "photons": 1e6, "psf_known_probability": 1}
    data, pairs = simulate_pairs(wave, 4, target_psf_ratio=0.5, **settings)
    attenuations = np.exp(-((np.pi * np.array([6, 3]) * frequency) ** 2) / (4 * np.log(2)))
    ratios = pairs["observed"].std((1, 2)) / pairs["target"].std((1, 2))
    np.testing.assert_allclose(ratios, attenuations[0] / attenuations[1], rtol=0.01)
    np.testing.assert_allclose(pairs["observed"].mean((1, 2)), pairs["target"].mean((1, 2)), atol=0.01)
    np.testing.assert_allclose(pairs["psf_fwhm"], 3, rtol=0.2)
    assert (data.metadata.psf_fwhm_range, data.metadata.pixel_sizes) == ((3, 3), None)


def test_pixels_that_defects_replace_have_no_loss_weight(truth):
    settings = {"photons": 1e5, "haze": 0, "target_psf_ratio": 1, "procedural_fraction": 0.5, "procedural_count": 2}
    _, pairs = simulate_pairs(truth, 64, defect_probability=0.4, **settings)
    is_wrong = abs(pairs["observed"] - pairs["target"][:, ::2, ::2]) > 0.3
    assert is_wrong[pairs["weight"] == 0].mean() > 0.5 and is_wrong[pairs["weight"] == 1].mean() < 0.002
