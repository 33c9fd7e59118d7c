"""A model's posterior beside the target, on one plane."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from resmatch_jax.data.image import Image
from resmatch_jax.datasets.pairs import ImagePair
from resmatch_jax.errors import UserError
from resmatch_jax.evaluation.metrics import fit_affine
from resmatch_jax.inference.calibration import Calibration
from resmatch_jax.inference.tiling import Region, scale_region
from resmatch_jax.preprocessing.binning import BinnedPlane
from resmatch_jax.preprocessing.intensity import ChannelStatistics, measure_channels
from resmatch_jax.preprocessing.invalid_pixels import ClassifiedBlock, PixelClass, PixelClassifier
from resmatch_jax.preprocessing.resampling import Grid, resample_plane
from resmatch_jax.superres.config import PredictOptions
from resmatch_jax.superres.model import Model
from resmatch_jax.superres.prediction.input_validation import resolve_psf_fwhm, validate_intensity
from resmatch_jax.superres.prediction.predictor import PredictionInput

_MIN_SHIFT = 0.25  # target pixels; a smaller offset is not resampled


@dataclass(frozen=True)
class PlanePair:
    """A region of one plane of a pair. Its pixels are read on demand.

    Attributes:
        name: The pair's name and the plane's index.
        input: The input image.
        target: The target image.
        plane: The plane's index by axis letter.
        input_statistics: Those of the input's whole channel.
        target_statistics: Those of the target's whole channel, or None if all its pixels are valid.
        region: Rows and columns, in input pixels.
        offset: Input pixel i is centered on target position scale·i + offset.
        same_units: Whether the input and the target are known to have the same intensity units.
    """

    name: str
    input: Image
    target: Image
    plane: dict[str, int]
    input_statistics: ChannelStatistics
    target_statistics: ChannelStatistics | None
    region: Region
    offset: tuple[float, float] = (0.0, 0.0)
    same_units: bool = False

    @classmethod
    def from_simulation(cls, observed: np.ndarray, target: np.ndarray) -> "PlanePair":
        """Return the pair of a simulated input (h, w) and its target (H, W)."""
        image, region = Image(observed, "YX"), tuple(slice(0, size) for size in observed.shape)
        return cls("array", image, Image(target, "YX"), {}, measure_channels(image)[0], None, region, same_units=True)

    @property
    def shape(self) -> tuple[int, ...]:
        """The region's size in input pixels."""
        return tuple(span.stop - span.start for span in self.region)

    @property
    def scale(self) -> int:
        """The ratio of the target's size to the input's."""
        return self.target.get_size("Y") // self.input.get_size("Y")

    @property
    def has_invalid_pixels(self) -> bool:
        """Whether the channel of the input or of the target has any."""
        return any(
            channel and channel.has_invalid_pixels for channel in (self.input_statistics, self.target_statistics)
        )

    def crop(self, *spans: slice) -> "PlanePair":
        """Return the rows and columns `spans` of the region."""
        region = (
            slice(outer.start + inner.start, outer.start + inner.stop)
            for outer, inner in zip(self.region, spans, strict=True)
        )
        return dataclasses.replace(self, region=tuple(region))

    def read_input_block(self) -> ClassifiedBlock:
        """Read and classify the region of the input."""
        return self.input_statistics.read_block(self.input, self.plane, self.region)

    def read_target_block(self) -> ClassifiedBlock:
        """Read and classify the region of the target."""
        rows, columns = region = scale_region(self.region, self.scale)
        if self.target_statistics:
            return self.target_statistics.read_block(self.target, self.plane, region)
        pixels = self.target.read(**self.plane, Y=rows, X=columns)
        return ClassifiedBlock(pixels, np.zeros(pixels.shape, np.uint8), pixels)

    def compute_valid_mask(self) -> np.ndarray:
        """Return the target's pixels that are valid, and not near padding or saturation in the input."""
        scale = self.scale
        valid_mask = np.ones([scale * size for size in self.shape], bool)
        if self.input_statistics.has_invalid_pixels:
            is_missing = np.isin(self.read_input_block().classes, (PixelClass.PADDING, PixelClass.SATURATED))
            radius = math.ceil(max(map(abs, self.offset))) + 2 * scale  # of the shift onto the target's grid
            valid_mask &= ~ndimage.maximum_filter(is_missing.repeat(scale, 0).repeat(scale, 1), 2 * radius + 1)
        if self.target_statistics and self.target_statistics.has_invalid_pixels:
            valid_mask &= self.read_target_block().valid_mask
        return valid_mask


def list_plane_pairs(pair: ImagePair, common_offset: tuple[float, float]) -> list[PlanePair]:
    """Return every plane of `pair`. A plane whose offset may be `common_offset` gets that offset."""
    region = tuple(slice(0, size) for size in pair.input.plane_shape)
    return [
        PlanePair(
            " ".join([pair.name, *(f"{axis}={index}" for axis, index in plane.items())]),
            pair.input,
            pair.target,
            plane,
            pair.input_statistics[plane.get("C", 0)],
            pair.target_statistics[plane.get("C", 0)],
            region,
            offset,
        )
        for plane, offset in zip(pair.input.planes(), pair.resolve_plane_offsets(common_offset), strict=True)
    ]


def validate_pairs(model: Model, pairs: list[ImagePair], options: PredictOptions) -> None:
    """Raise `UserError` if `model` does not suit the scale, pixel size or intensity of `pairs`."""
    if pairs[0].scale != model.description.scale:
        raise UserError(
            f"{pairs[0].target.source} is {pairs[0].scale} times the size of its input, but the model has scale "
            f"{model.description.scale}. Pass pairs of that scale, or another model."
        )
    for pair in pairs:
        model.validate_header(pair.input, options)
        if not options.allow_mismatch:
            validate_intensity(model.description, pair.input, dict(enumerate(pair.input_statistics)))


@dataclass(frozen=True)
class PlanePrediction:
    """The results for one plane, on the target's grid and in the target's units.

    Attributes:
        observed: The input (h, w), in its own units, with its invalid pixels filled.
        truth: The target (H, W).
        mean: The posterior mean (H, W).
        raw_std: σ before calibration (H, W).
        samples: Posterior samples (k, H, W).
        intensity_scale: The size of one standardized unit.
        valid_mask: The pixels to score. Elsewhere, the target and the results have the same constant value.
    """

    observed: np.ndarray
    truth: np.ndarray
    mean: np.ndarray
    raw_std: np.ndarray
    samples: np.ndarray
    intensity_scale: float
    valid_mask: np.ndarray

    @property
    def error(self) -> np.ndarray:
        """The target minus the mean."""
        return self.truth - self.mean

    def get_calibrated_std(self, calibration: Calibration | None) -> np.ndarray:
        """Return σ after `calibration`."""
        return calibration.apply_in_units(self.raw_std, self.intensity_scale) if calibration else self.raw_std


def predict_plane_pair(model: Model, pair: PlanePair, options: PredictOptions) -> PlanePrediction:
    """Predict one plane. Results in the input's units are mapped to the target's by a gain and an offset."""
    metadata, observed, truth = model.description, pair.read_input_block().filled, pair.read_target_block().pixels
    channel = dataclasses.replace(
        pair.input_statistics, plane_means=(float(observed.mean(dtype=float)),), classifier=PixelClassifier()
    )
    pixels = pair.input.data.crop(pair.region) if isinstance(pair.input.data, BinnedPlane) else observed
    psf_fwhm = resolve_psf_fwhm(metadata, pair.input, options.psf_fwhm)
    result = model.predict_validated(
        PredictionInput(Image(pixels, "YX"), [channel], psf_fwhm=psf_fwhm),
        dataclasses.replace(options, calibrated=False),
    )
    samples = np.empty((0, *truth.shape), np.float32) if result.samples is None else result.samples
    unit = metadata.get_normalizations(channel)[1].scale
    if options.calibrated and metadata.calibration and model.get_method(options.precision).is_equivariant:
        samples = metadata.calibration.scale_samples(samples, result.mean, result.std, unit)
    shift = np.subtract(metadata.offset, pair.offset)
    mean, samples = _shift_images(result.mean, shift), _shift_images(samples, shift)
    std = np.maximum(_shift_images(result.std, shift), result.std.min())
    valid_mask = pair.compute_valid_mask()
    has_target_units = metadata.units or pair.same_units or not valid_mask.any()
    gain, offset = (1.0, 0.0) if has_target_units else fit_affine(mean[valid_mask], truth[valid_mask])
    mean, std, samples = gain * mean + offset, abs(gain) * std, gain * samples + offset
    if not valid_mask.all():
        fill_value = truth.min(where=valid_mask, initial=truth.max())
        truth, mean, samples = (np.where(valid_mask, image, fill_value) for image in (truth, mean, samples))
    return PlanePrediction(observed, truth, mean, std, samples, abs(gain) * unit, valid_mask)


def _shift_images(images: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """Resample images (..., H, W) from the model's grid to the target's."""
    if abs(shift).max() < _MIN_SHIFT or not images.size:
        return images
    if images.ndim > 2:
        return np.stack([_shift_images(image, shift) for image in images])
    return resample_plane(
        images, *(Grid(float(start), 1, size) for start, size in zip(shift, images.shape, strict=True))
    )
