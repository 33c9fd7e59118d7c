"""The simulated microscope that turns targets into inputs. Input pixel i is centered on target pixel scale·i."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from resmatch_jax.data.image import Image
from resmatch_jax.inference.tiling import read_window, round_up
from resmatch_jax.optics import formation
from resmatch_jax.runtime.compilation import get_compiler_options
from resmatch_jax.superres.config import SimulationConfig

BLUR_MARGIN = 16  # input pixels around a crop, which its blur reads
DEFAULT_PIXEL_SIZE = 0.065  # µm, of an input whose target has no pixel size
_DEFOCUS_SIGMA = 0.4  # µm, of background and diffuse light


class AcquisitionParameters(NamedTuple):
    """One sample of each distribution in a `SimulationConfig`."""

    psf_fwhm: float
    haze: float
    haze_width: float
    photons: float
    read_noise: float
    stripes: float
    crosstalk: float
    background: float
    diffuse: float
    psf_fwhm_pixels: float
    confocality: float
    psf_ellipticity: float
    noise_blur: float
    quantization: float
    clipped_fraction: float
    baseline: float


def get_input_pixel_size(target: Image, scale: int) -> float:
    """Return the pixel size in µm of the input that is simulated for `target`."""
    return scale * target.pixel_size if target.pixel_size else DEFAULT_PIXEL_SIZE


def sample_parameter(setting: float | tuple[float, ...], rng: np.random.Generator) -> float:
    """Return a constant `setting`, or a sample of the distribution whose evenly spaced quantiles it lists."""
    if not isinstance(setting, tuple):
        return setting
    index, fraction = divmod(rng.random() * (len(setting) - 1), 1)  # np.interp would take half of a crop's time
    lower, upper = setting[int(index)], setting[min(int(index) + 1, len(setting) - 1)]
    return float(lower + fraction * (upper - lower))


def sample_acquisition_parameters(config: SimulationConfig, rng: np.random.Generator) -> AcquisitionParameters:
    """Sample the parameters of one acquisition."""
    names = AcquisitionParameters._fields
    return AcquisitionParameters(*(sample_parameter(getattr(config, name), rng) for name in names))


def resolve_pixel_size(pixel_size: float, parameters: AcquisitionParameters) -> float:
    """Return the input's pixel size in µm: `pixel_size`, unless `psf_fwhm_pixels` determines it."""
    return parameters.psf_fwhm / parameters.psf_fwhm_pixels if parameters.psf_fwhm_pixels else pixel_size


def compute_defocus_transfer(frequency: ArrayLike) -> Array:
    """Return the transfer function of background and diffuse light, at frequencies in cycles/µm."""
    return jnp.exp(-2 * (jnp.pi * _DEFOCUS_SIGMA * frequency) ** 2)


def blur_with_psf(
    key: PRNGKeyArray,
    specimen: Float[Array, "H W"],
    pixel_size: ArrayLike,
    parameters: AcquisitionParameters,
    fwhm_ratio: float = 1.0,
) -> Float[Array, "H W"]:
    """Convolve a specimen, circularly, with the PSF and its haze.

    Args:
        key: Determines the direction of an elliptical PSF.
        specimen: The fluorophore density.
        pixel_size: The specimen's pixel size in µm.
        parameters: The acquisition.
        fwhm_ratio: Multiplies the PSF's width, and leaves the haze unchanged.
    """
    rows, columns = jnp.fft.fftfreq(specimen.shape[0])[:, None], jnp.fft.rfftfreq(specimen.shape[1])
    angle = jax.random.uniform(jax.random.fold_in(key, 2), maxval=jnp.pi)
    stretch = jnp.sqrt(1 + parameters.psf_ellipticity)
    stretched_frequency = jnp.hypot(
        (jnp.cos(angle) * rows + jnp.sin(angle) * columns) * stretch,
        (jnp.cos(angle) * columns - jnp.sin(angle) * rows) / stretch,
    )
    transfer = formation.compute_psf_transfer(
        stretched_frequency / pixel_size, fwhm_ratio * parameters.psf_fwhm, parameters.confocality
    )
    frequency = formation.compute_radial_frequencies(specimen.shape) / pixel_size
    haze = formation.compute_haze_transfer(frequency, parameters.haze, parameters.haze_width)
    return formation.blur_image(specimen, transfer * haze)


def _sample_noise(key: PRNGKeyArray, photons: Float[Array, "h w"], parameters: AcquisitionParameters) -> Array:
    """Return the detector's noise in photons."""
    camera_key, stripes_key = jax.random.split(key)
    noise = formation.add_camera_noise(camera_key, photons, parameters.read_noise) - photons
    # A scanner correlates the noise along its lines only; interpolation does so along both axes.
    axis_choice = jax.random.randint(jax.random.fold_in(key, 3), (), 0, 4)
    for axis in (0, 1):
        pass_count = jnp.where(axis_choice == axis, 0, parameters.noise_blur)
        for strength in (parameters.crosstalk, jnp.minimum(pass_count, 1), jnp.clip(pass_count - 1, 0, 1)):
            neighbors = jnp.roll(noise, 1, axis) + jnp.roll(noise, -1, axis)
            noise = jax.lax.optimization_barrier(noise + strength / 4 * (neighbors - 2 * noise))
    return noise + parameters.stripes * parameters.read_noise * formation.sample_stripe_noise(stripes_key, noise.shape)


def _digitize(key: PRNGKeyArray, photons: Array, dark_photons: ArrayLike, parameters: AcquisitionParameters) -> Array:
    """Clip at the black level, and round to the converter's step."""
    dark_noise = jnp.sqrt(dark_photons + parameters.read_noise**2)
    black_level = dark_photons + dark_noise * jax.scipy.special.ndtri(parameters.clipped_fraction)
    photons = jnp.where(parameters.clipped_fraction > 0, jnp.maximum(photons, black_level), photons)
    step = parameters.quantization * jnp.sqrt(parameters.photons + parameters.read_noise**2)
    phase = jax.random.uniform(jax.random.fold_in(key, 4))
    return jnp.where(step > 0, (jnp.round(photons / step + phase) - phase) * step, photons)


def simulate_acquisition(
    key: PRNGKeyArray,
    specimen: Float[Array, "H W"],
    gain: ArrayLike,
    pixel_size: ArrayLike,
    parameters: AcquisitionParameters,
    scale: int,
    dark_level: ArrayLike = 0.0,
) -> Float[Array, "h w"]:
    """Simulate the noisy input of a specimen.

    Args:
        key: Determines the noise.
        specimen: The target, with a margin of `BLUR_MARGIN` input pixels on each side.
        gain: Photons per unit of `specimen`.
        pixel_size: The input's pixel size in µm.
        parameters: The acquisition.
        scale: The ratio of the target's size to the input's.
        dark_level: The specimen's darkest intensity, to which `clipped_fraction` refers.

    Returns:
        The input without the margin, in the specimen's units.
    """
    frequency = formation.compute_radial_frequencies(specimen.shape) * scale / pixel_size
    # The specimen's mirror image substitutes for the other layers of the cell.
    background = formation.blur_image(specimen[::-1], compute_defocus_transfer(frequency))
    light = blur_with_psf(key, specimen, pixel_size / scale, parameters) + parameters.background * background
    for axis in (0, 1):
        size = specimen.shape[axis] // scale - 2 * BLUR_MARGIN
        light = formation.sample_along_axis(light, axis, scale, size, scale * BLUR_MARGIN)
    noisy = gain * light + _sample_noise(key, jnp.maximum(gain * light, 0), parameters)
    return _digitize(key, noisy, gain * dark_level, parameters) / gain


@functools.cache
def _compile_acquisition() -> Callable[..., Array]:
    return jax.jit(simulate_acquisition, static_argnames="scale", compiler_options=get_compiler_options())


def simulate_plane(
    plane: np.ndarray, mean: float, pixel_size: float, parameters: AcquisitionParameters, scale: int, key: PRNGKeyArray
) -> np.ndarray:
    """Simulate the input of a whole target plane.

    Args:
        plane: The target, of shape (H, W).
        mean: The mean of the target's channel, which corresponds to `parameters.photons`.
        pixel_size: The input's pixel size in µm.
        parameters: The acquisition.
        scale: The ratio of the target's size to the input's.
        key: Determines the noise.

    Returns:
        The input, of shape (H // scale, W // scale), in the target's units.
    """
    height, width = (size // scale for size in plane.shape)
    # Rounding the window up makes its FFT fast, and lets planes of similar sizes share a compilation.
    window = tuple(
        slice(-scale * BLUR_MARGIN, scale * (round_up(size + 2 * BLUR_MARGIN, 96) - BLUR_MARGIN))
        for size in (height, width)
    )
    specimen = read_window(plane.__getitem__, plane.shape, window)
    gain, pixel_size = parameters.photons / mean, resolve_pixel_size(pixel_size, parameters)
    return np.asarray(_compile_acquisition()(key, specimen, gain, pixel_size, parameters, scale=scale))[:height, :width]
