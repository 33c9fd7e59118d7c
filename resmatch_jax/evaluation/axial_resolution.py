"""Reference-free resolution along z and x, from axial sections. It does not distinguish true from spurious detail."""

import numpy as np
from jaxtyping import Float
from scipy import fft, signal

from resmatch_jax.optics.pupil import measure_profile_fwhm


def compute_section_spectrum(sections: Float[np.ndarray, "n z x"]) -> Float[np.ndarray, "z x"]:
    """Return the mean power spectrum of the tapered `sections`, with frequency 0 at index `size // 2` of each axis."""
    row_taper, column_taper = (signal.windows.tukey(size, 0.3).astype(np.float32) for size in sections.shape[1:])
    tapered = (sections - sections.mean((1, 2), keepdims=True)) * row_taper[:, None] * column_taper
    return fft.fftshift(np.mean(np.abs(fft.fft2(tapered, norm="ortho")) ** 2, axis=0))


def measure_feature_fwhm(sections: Float[np.ndarray, "n z x"]) -> tuple[float, float]:
    """Measure the width of fine structures, which for point sources is the width of the PSF.

    The width is derived from the autocorrelation after a band-pass filter along the other axis. The filter removes
    haze and large objects, and preserves the profile of a separable PSF along the measured axis.

    Args:
        sections: axial sections, in any intensity units.

    Returns:
        The FWHM along z and along x, in pixels.
    """
    power = compute_section_spectrum(sections)
    # Noise is white along x, and is the only component of a well-sampled image at the highest x frequencies.
    power -= np.median(power[:, np.abs(fft.fftshift(fft.fftfreq(power.shape[1]))) > 0.42], axis=1, keepdims=True)

    def measure_first_axis_fwhm(power: np.ndarray) -> float:
        frequencies = fft.fftshift(fft.fftfreq(power.shape[1]))
        band = (frequencies / 0.06) ** 2 * np.exp(-((frequencies / 0.06) ** 2))
        correlation = fft.fftshift(fft.ifft(fft.ifftshift(power @ band)).real)
        return measure_profile_fwhm(correlation) / np.sqrt(2)

    return measure_first_axis_fwhm(power), measure_first_axis_fwhm(power.T)
