"""Training examples from crops of targets, simulated on the device."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from resmatch_jax.optics import formation
from resmatch_jax.preprocessing.intensity import DARK_BLOCK_SIZE
from resmatch_jax.superres.config import SimulationConfig
from resmatch_jax.superres.simulation import defects
from resmatch_jax.superres.simulation.acquisition import (
    BLUR_MARGIN,
    AcquisitionParameters,
    blur_with_psf,
    compute_defocus_transfer,
    simulate_acquisition,
)

_BAND_FREQUENCIES = np.geomspace(0.03, 12, 40, dtype=np.float32)  # cycles/µm
_PSF_FWHM_ERROR = 0.05  # the relative error of a width that a user specifies


def compute_band_powers(plane: Float[np.ndarray, "h w"], pixel_size: float) -> Float[np.ndarray, " bands"]:
    """Return the plane's mean square in each frequency band, from which that of any blurred copy follows."""
    from scipy import fft  # slow to import, and only training needs it

    rows, columns = (np.arange(size, dtype=np.float32) / (2 * size * pixel_size) for size in plane.shape)
    bands = np.digitize(np.hypot(rows[:, None], columns), np.sqrt(_BAND_FREQUENCIES[1:] * _BAND_FREQUENCIES[:-1]))
    return np.bincount(bands.ravel(), fft.dctn(plane, norm="ortho").ravel() ** 2, len(_BAND_FREQUENCIES)) / plane.size


def _compute_noiseless_input_variance(band_powers: Float[Array, " bands"], parameters: AcquisitionParameters) -> Array:
    frequencies = jnp.asarray(_BAND_FREQUENCIES)
    transfer = formation.compute_psf_transfer(frequencies, parameters.psf_fwhm, parameters.confocality)
    transfer *= formation.compute_haze_transfer(frequencies, parameters.haze, parameters.haze_width)
    defocused_power = (parameters.diffuse / 2 * transfer) ** 2 + parameters.background**2
    return band_powers @ (transfer**2 + defocused_power * compute_defocus_transfer(frequencies) ** 2)


def simulate_training_pair(
    key: PRNGKeyArray, example: dict[str, Array], config: SimulationConfig, exact_dark_level: bool
) -> dict[str, Array]:
    """Simulate one example, standardized as prediction would standardize its whole image.

    Args:
        key: Determines the noise and the defects.
        example: The crop as `specimen`, with its loss `weight` on the input's grid; the input's `pixel_size` in µm;
            the acquisition's `parameters`; and the `mean`, `dark_level` and `band_powers` of the crop's whole image.
        config: The settings that are the same for all examples.
        exact_dark_level: Whether the input has the target's dark level, instead of an estimate from noisy pixels.

    Returns:
        `observed`, `target` and `weight`; and, if `config.psf_known_probability` is positive, `psf_fwhm` in input
        pixels, which is 0 for an example whose width is withheld from the network.
    """
    parameters, pixel_size, scale = AcquisitionParameters(*example["parameters"]), example["pixel_size"], config.scale
    image_key, jitter_key = jax.random.split(key)
    aggregate_key, defect_key, psf_key = (jax.random.fold_in(key, index) for index in (2, 3, 4))
    specimen, mean, weight = example["specimen"], example["mean"], example["weight"]

    frequency = formation.compute_radial_frequencies(specimen.shape) * scale / pixel_size
    diffuse_light = formation.blur_image(specimen[:, ::-1], compute_defocus_transfer(frequency)) + mean
    specimen += parameters.diffuse * diffuse_light / 2 + parameters.baseline * mean
    if config.defect_probability:
        specimen = defects.add_aggregate(aggregate_key, specimen, config.defect_probability)
    gain, dark_level = parameters.photons / mean, example["dark_level"] + parameters.baseline * mean
    observed = simulate_acquisition(image_key, specimen, gain, pixel_size, parameters, scale, dark_level)
    if config.target_psf_ratio:
        specimen = blur_with_psf(image_key, specimen, pixel_size / scale, parameters, config.target_psf_ratio)

    noise_std = jnp.sqrt(parameters.photons + parameters.read_noise**2) / gain
    dark_level_std = jnp.sqrt(gain * dark_level + parameters.read_noise**2) / gain / DARK_BLOCK_SIZE
    # The jitter covers the error of these estimates, and planes that share their statistics with others.
    jitter = jax.random.normal(jitter_key, (2,))
    variance = _compute_noiseless_input_variance(example["band_powers"], parameters) + noise_std**2
    unit = jnp.sqrt(variance) * jnp.exp(0.25 * jitter[0])
    dark_level_error = 0 if exact_dark_level else dark_level_std * (0.5 * jitter[1] - 1.7)
    observed = (observed - dark_level - dark_level_error) / unit
    if config.defect_probability:
        observed, is_intact = defects.add_detector_defects(defect_key, observed, config.defect_probability)
        weight *= is_intact

    core = slice(scale * BLUR_MARGIN, -scale * BLUR_MARGIN)
    pair = {"observed": observed, "target": (specimen[core, core] - dark_level) / unit, "weight": weight}
    if config.psf_known_probability:
        choice_key, error_key = jax.random.split(psf_key)
        fwhm = parameters.psf_fwhm / pixel_size * jnp.exp(_PSF_FWHM_ERROR * jax.random.normal(error_key))
        pair["psf_fwhm"] = jax.random.bernoulli(choice_key, config.psf_known_probability) * fwhm
    return pair
