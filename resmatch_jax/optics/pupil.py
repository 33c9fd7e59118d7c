"""Point spread functions from a scalar pupil with Zernike aberrations.

The PSFs are small arrays that are computed once, on the host and in double precision, so this module uses NumPy.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from jaxtyping import Float
from scipy import signal

Modality = Literal["widefield", "confocal", "two_photon", "light_sheet"]

_FIRST_ZERNIKE_INDEX = 4  # Piston, tilt and defocus only translate a PSF.


@dataclasses.dataclass(frozen=True)
class Microscope:
    """An objective and its mode of image formation.

    Attributes:
        modality: the mode of image formation.
        numerical_aperture: the objective's NA.
        wavelength: in µm; of the emission, or of the excitation for two-photon.
        refractive_index: of the immersion medium.
        aberrations: Zernike coefficients in waves, from Wyant index 4 upward.
        pinhole: the diameter of the confocal pinhole, in Airy units.
        sheet_thickness: the FWHM of the light sheet, in µm.
    """

    modality: Modality = "widefield"
    numerical_aperture: float = 1.0
    wavelength: float = 0.525
    refractive_index: float = 1.33
    aberrations: tuple[float, ...] = ()
    pinhole: float = 1.0
    sheet_thickness: float = 2.0


def get_wyant_orders(index: int) -> tuple[int, int]:
    """Return the radial and azimuthal orders (n, m) of a zero-based Wyant `index`. A negative m denotes a sine."""
    group = math.isqrt(index)
    index_in_group = index - group**2
    m = group - index_in_group // 2
    return 2 * group - m, -m if index_in_group % 2 else m


def evaluate_zernike(index: int, rho: np.ndarray, theta: np.ndarray) -> np.ndarray:
    """Evaluate the Zernike polynomial of a Wyant `index`, scaled to 1 at the pupil's edge and not to unit RMS.

    Args:
        index: the zero-based Wyant index.
        rho: radii, as fractions of the pupil's.
        theta: azimuths in radians, broadcast against `rho`.

    Returns:
        The polynomial's values.
    """
    n, m = get_wyant_orders(index)
    half = (n - abs(m)) // 2
    radial = sum(
        (-1) ** k * math.comb(n - k, k) * math.comb(n - 2 * k, half - k) * rho ** (n - 2 * k) for k in range(half + 1)
    )
    return radial * (np.cos(m * theta) if m >= 0 else np.sin(-m * theta))


def sample_aberrations(rng: np.random.Generator, std: float = 0.125, max_zernike_index: int = 25) -> tuple[float, ...]:
    """Return normal coefficients of `std` waves, clipped to ±1, for the Wyant indices 4 to `max_zernike_index`."""
    return tuple(np.clip(rng.normal(0, std, max_zernike_index - _FIRST_ZERNIKE_INDEX + 1), -1, 1).tolist())


def compute_volume_psf(
    microscope: Microscope, plane_spacing: float, pixel_size: float, plane_count: int, width: int
) -> Float[np.ndarray, "plane_count width width"]:
    """Compute the 3D PSF on a grid that is centered on the focus.

    Args:
        microscope: the optics.
        plane_spacing: the axial sampling, in µm.
        pixel_size: the lateral sampling, in µm.
        plane_count: the number of planes.
        width: the number of rows and of columns.

    Returns:
        The intensity, with a sum of 1.
    """
    depths = _get_centered_positions(plane_count) * plane_spacing
    psf = _compute_intensity(microscope, depths, _get_centered_positions(width) * pixel_size)
    if microscope.modality == "two_photon":
        psf = psf**2
    elif microscope.modality == "confocal":
        psf = psf * signal.fftconvolve(psf, _make_pinhole_mask(microscope, pixel_size)[None], mode="same").clip(0)
    elif microscope.modality == "light_sheet":
        psf = psf * np.exp2(-4 * (depths / microscope.sheet_thickness) ** 2)[:, None, None]
    return psf / psf.sum()


def make_gaussian_psf(fwhms: Sequence[float], shape: Sequence[int] | None = None) -> np.ndarray:
    """Return a centered Gaussian with a sum of 1.

    Args:
        fwhms: the FWHM along each axis, in samples. 0 gives no blur along that axis.
        shape: the result's shape. The default spans three FWHMs.
    """
    shape = shape or [2 * math.ceil(1.5 * fwhm) + 1 for fwhm in fwhms]
    psf = np.ones(())
    for fwhm, size in zip(fwhms, shape, strict=True):
        psf = psf[..., None] * np.exp2(-4 * (_get_centered_positions(size) / max(fwhm, 1e-3)) ** 2)
    return psf / psf.sum()


def make_psf_with_fwhm(
    microscope: Microscope, axial_fwhm: float, lateral_fwhm: float, shape: tuple[int, int] | None = None
) -> Float[np.ndarray, "z y x"]:
    """Compute a microscope's PSF, sampled so that it would have the given FWHMs without its aberrations.

    Args:
        microscope: the optics.
        axial_fwhm: in samples.
        lateral_fwhm: in samples.
        shape: (plane count, width). The default contains the main lobe and its tails, or a wide-field PSF's near haze.

    Returns:
        The intensity, with a sum of 1.
    """
    axial_um, lateral_um = _measure_microscope_fwhm(dataclasses.replace(microscope, aberrations=()))
    axial_extent, lateral_extent = (3.0, 6.0) if microscope.modality == "widefield" else (2.0, 3.0)  # in FWHMs
    plane_count, width = shape or (
        2 * min(math.ceil(axial_extent * axial_fwhm), 128) + 1,
        2 * min(math.ceil(lateral_extent * lateral_fwhm), 64) + 1,
    )
    return compute_volume_psf(microscope, axial_um / axial_fwhm, lateral_um / lateral_fwhm, plane_count, width)


def measure_profile_fwhm(profile: Float[np.ndarray, " n"]) -> float:
    """Return the FWHM, in samples, of the lobe around the maximum of `profile`, which is 0 beyond its ends."""
    values = np.pad(np.asarray(profile, float), 1)
    peak_index = int(values.argmax())
    half_maximum = values[peak_index] / 2

    def measure_half_width(flank: np.ndarray) -> float:
        index = int(np.argmax(flank <= half_maximum))
        return index - (half_maximum - flank[index]) / (flank[index - 1] - flank[index])

    if half_maximum <= 0:
        return 0.0
    return float(measure_half_width(values[peak_index:]) + measure_half_width(values[peak_index::-1]))


@functools.lru_cache
def _measure_microscope_fwhm(microscope: Microscope) -> tuple[float, float]:
    """Return the axial and the lateral FWHM, in µm, of a microscope without aberrations."""
    n, aperture = microscope.refractive_index, microscope.numerical_aperture
    plane_spacing = microscope.wavelength / (n - math.sqrt(n**2 - aperture**2)) / 24
    pixel_size = microscope.wavelength / aperture / 24
    psf = compute_volume_psf(microscope, plane_spacing, pixel_size, 31, 49)
    return measure_profile_fwhm(psf[:, 24, 24]) * plane_spacing, measure_profile_fwhm(psf[15, 24]) * pixel_size


def _get_centered_positions(size: int) -> np.ndarray:
    return np.arange(size) - (size - 1) / 2


def _compute_intensity(microscope: Microscope, depths: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return |F{P·exp(2πi·z·√((n/λ)² - k²))}|². The matrix Fourier transform samples the image at any `positions`."""
    cutoff = microscope.numerical_aperture / microscope.wavelength
    wavenumber = microscope.refractive_index / microscope.wavelength
    # The image of a sampled pupil is periodic. The period must exceed the window plus the defocused cone.
    slope = min(cutoff / math.sqrt(max(wavenumber**2 - cutoff**2, 1e-12)), 3.0)
    period = 3 * np.abs(positions).max() + 1.5 * slope * np.abs(depths).max()
    radius = max(16, math.ceil(cutoff * period))
    coordinates = np.arange(-radius, radius + 1) / radius
    rho, theta = np.hypot(coordinates, coordinates[:, None]), np.arctan2(coordinates[:, None], coordinates)
    aperture = np.clip((1 - rho) * radius + 0.5, 0, 1)  # The fraction of each sample that lies inside the pupil.
    rho = np.minimum(rho, 1)
    modes = enumerate(microscope.aberrations, _FIRST_ZERNIKE_INDEX)
    wavefront = sum(coefficient * evaluate_zernike(index, rho, theta) for index, coefficient in modes)
    defocus = depths[:, None, None] * np.sqrt(np.maximum(wavenumber**2 - (cutoff * rho) ** 2, 0))
    transform = np.exp(-2j * np.pi * np.outer(positions, cutoff * coordinates))
    return np.abs(transform @ (aperture * np.exp(2j * np.pi * (wavefront + defocus))) @ transform.T) ** 2


def _make_pinhole_mask(microscope: Microscope, pixel_size: float) -> np.ndarray:
    radius = microscope.pinhole * 0.61 * microscope.wavelength / microscope.numerical_aperture / pixel_size
    positions = _get_centered_positions(2 * math.ceil(radius) + 1)
    return np.clip(radius - np.hypot(positions, positions[:, None]) + 0.5, 0, 1)
