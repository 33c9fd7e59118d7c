"""Validation of an input image against the data that a model was trained on."""

import math

from resmatch_jax.data.image import Image
from resmatch_jax.errors import UserError
from resmatch_jax.preprocessing.binning import is_repeated
from resmatch_jax.preprocessing.intensity import ChannelStatistics
from resmatch_jax.preprocessing.oversampling import is_oversampled
from resmatch_jax.superres.metadata import ModelMetadata
from resmatch_jax.superres.methods.base import Method

PIXEL_SIZE_TOLERANCE = 1.25
INTENSITY_TOLERANCE = 3.0
MAX_UNBINNED_PSF_FWHM = 8  # pixels
_MIN_PSF_FWHM, _MAX_PSF_FWHM = 0.1, 128  # pixels


def validate_pixel_size(metadata: ModelMetadata, image: Image) -> None:
    """Raise `UserError` if the pixel size of `image` is known and outside the model's range."""
    if metadata.pixel_sizes is None or (size := image.pixel_size) is None:
        return
    low, high = metadata.pixel_sizes
    if not low / PIXEL_SIZE_TOLERANCE <= size <= high * PIXEL_SIZE_TOLERANCE:
        raise UserError(
            f"{image.source} has a pixel size of {size:.4g} µm, but the model was trained for "
            f"{_format_range(low, high)} µm. If the file's metadata is wrong, pass --pixel-size. "
            "Otherwise pass --model general-2x, which accepts any pixel size. --allow-mismatch skips this check."
        )


def resolve_psf_fwhm(metadata: ModelMetadata, image: Image, psf_fwhm: float | None) -> float:
    """Convert `--psf-fwhm` from µm to pixels of `image`, and validate it. Returns 0 if it is None."""
    if psf_fwhm is None:
        return 0.0
    if image.pixel_size is None and metadata.psf_fwhm_range:
        raise UserError(
            f"{image.source} has no pixel size, so --psf-fwhm {psf_fwhm:g} µm cannot be converted to pixels. "
            "Pass --pixel-size too; with --pixel-size 1, --psf-fwhm is in pixels."
        )
    return validate_psf_fwhm(metadata, psf_fwhm / (image.pixel_size or 1), f"{image.source}: --psf-fwhm")


def validate_psf_fwhm(metadata: ModelMetadata, fwhm_pixels: float | None, option_name: str) -> float:
    """Return the PSF width in pixels that is passed to the network, or 0 for None. `option_name` starts any error."""
    if fwhm_pixels is None:
        return 0.0
    if metadata.psf_fwhm_range is None:
        raise UserError(f"{option_name} is not an input of this model. Omit it, or use the model general-2x.")
    if not _MIN_PSF_FWHM <= fwhm_pixels <= _MAX_PSF_FWHM:
        raise UserError(
            f"{option_name} amounts to {fwhm_pixels:.4g} pixels, outside the range of {_MIN_PSF_FWHM} to "
            f"{_MAX_PSF_FWHM}. Check its unit and the pixel size, which are in µm, not nm."
        )
    return max(fwhm_pixels, metadata.psf_fwhm_range[0])  # the pixel's own width limits a narrower PSF


def validate_sampling(metadata: ModelMetadata, image: Image, channels: list[ChannelStatistics]) -> None:
    """Raise `UserError` if the model infers the PSF, and the spectrum of `image` shows one wider than its range."""
    if metadata.psf_fwhm_range and is_oversampled(image, channels, max_fwhm := metadata.psf_fwhm_range[1]):
        raise UserError(
            f"{image.source} is oversampled or out of focus: its PSF appears to be wider than {max_fwhm:g} pixels. "
            "Pass the PSF's width in µm as --psf-fwhm, with --pixel-size if the file has none. "
            "--allow-mismatch skips this check."
        )


def choose_binning(fwhm_pixels: float) -> int:
    """Return the smallest block size that brings a PSF of this width to at most `MAX_UNBINNED_PSF_FWHM` blocks."""
    return max(math.ceil(fwhm_pixels / MAX_UNBINNED_PSF_FWHM - 1e-6), 1)


def validate_not_upsampled(method: Method, image: Image) -> None:
    """Raise `UserError` for an input that is upsampled already, as the authors' code takes it."""
    if not method.expects_upsampled_input or method.scale == 1:
        return
    if is_repeated(image.read(**image.planes()[0], Y=slice(0, 256), X=slice(0, 256))):
        raise UserError(
            f"{image.source} has every pixel repeated 2×2, which the model does itself. Keep every second row and "
            "column, or pass the authors' two-plane file with --two-plane."
        )


def validate_intensity(metadata: ModelMetadata, image: Image, channels: dict[int, ChannelStatistics]) -> None:
    """Raise `UserError` if the model has fixed units, and a channel is far outside its training inputs' range.

    The keys of `channels` are the indices that `--channel` takes.
    """
    if metadata.units is None:
        return
    means, stds = metadata.units.input_means, metadata.units.input_stds
    max_deviation = INTENSITY_TOLERANCE * stds[1]
    for channel_index, channel in channels.items():
        is_too_flat = 0 < channel.std < stds[0] / INTENSITY_TOLERANCE**2
        if (
            is_too_flat
            or channel.std > max_deviation
            or not means[0] - max_deviation <= channel.mean <= means[1] + max_deviation
        ):
            channel_suffix = f" in channel {channel_index}" if list(channels) != [0] else ""
            raise UserError(
                f"{image.source} has an intensity of {channel.mean:.4g} ± {channel.std:.4g}{channel_suffix}, but the "
                f"model was trained for means of {_format_range(*means)} and standard deviations of "
                f"{_format_range(*stds)}. Pass images in those units, train on pairs like this image, or pass "
                "--model general-2x, which accepts any units. --allow-mismatch skips this check."
            )


def _format_range(low: float, high: float) -> str:
    return " to ".join(dict.fromkeys((f"{low:.4g}", f"{high:.4g}")))
