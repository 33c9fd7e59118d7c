"""Target planes, prepared as the specimens of a simulated microscope."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from resmatch_jax.data.image import Image
from resmatch_jax.errors import UserError
from resmatch_jax.optics.procedural import draw_specimen
from resmatch_jax.preprocessing.intensity import DARK_BLOCK_SIZE, ChannelStatistics, Normalization, compute_block_means
from resmatch_jax.preprocessing.invalid_pixels import ClassifiedBlock, PixelClass
from resmatch_jax.runtime.threads import get_max_thread_count
from resmatch_jax.superres.fitting.training_data import RowRange
from resmatch_jax.superres.simulation.acquisition import DEFAULT_PIXEL_SIZE, get_input_pixel_size
from resmatch_jax.superres.simulation.training_pairs import compute_band_powers


@dataclass(frozen=True)
class Specimen:
    """A target plane without its pedestal, in units of its blurred channel's standard deviation."""

    pixels: np.ndarray
    mean: float
    dark_level: float
    band_powers: np.ndarray
    pixel_size: float  # in µm, of its input without resampling
    valid_mask: np.ndarray | None = None  # None if every pixel is valid


def load_specimens(image: Image, channels: list[ChannelStatistics], row_range: RowRange, scale: int) -> list[Specimen]:
    """Read the rows `row_range` of every plane of a target, whose channels have these statistics."""
    rows, specimens = row_range.to_slice(image.get_size("Y") // scale, scale), []
    for index, channel in enumerate(channels):
        planes, valid_masks = [], []
        for plane in image.planes():
            if plane.get("C", 0) == index:
                block = channel.read_block(image, plane, (rows, slice(None)))
                planes.append(block.filled)
                valid_masks.append(_compute_valid_mask(block, scale))
        channel_specimens = _standardize_planes(planes, valid_masks, scale, get_input_pixel_size(image, scale))
        if not channel_specimens:
            raise UserError(f"{image.source} is constant in channel {index}. Remove that channel or the file.")
        specimens += channel_specimens
    return specimens


def generate_procedural_specimens(count: int, seed: int, scale: int) -> list[Specimen]:
    """Draw `count` procedural specimens, which depend only on `seed` and their index."""

    def generate_specimen(index: int) -> Specimen:
        plane = draw_specimen(np.random.default_rng([seed, index]))
        return _standardize_planes([plane], [None], scale, DEFAULT_PIXEL_SIZE, has_pedestal=False)[0]

    with ThreadPoolExecutor(get_max_thread_count()) as pool:
        return list(pool.map(generate_specimen, range(count)))


def _compute_valid_mask(block: ClassifiedBlock, scale: int) -> np.ndarray | None:
    """Return the pixels more than one input pixel from padding and saturation, or None if all are."""
    is_missing = np.isin(block.classes, (PixelClass.PADDING, PixelClass.SATURATED))
    return ~ndimage.maximum_filter(is_missing, 2 * scale + 1) if is_missing.any() else None


def _standardize_planes(
    planes: list[np.ndarray],
    valid_masks: list[np.ndarray | None],
    scale: int,
    pixel_size: float,
    has_pedestal: bool = True,
) -> list[Specimen]:
    """Return the planes of one channel on a common intensity scale, or no specimens if the channel is constant."""

    def compute_valid_block_means(block_size: int) -> list[np.ndarray]:
        means = [
            compute_block_means(plane, block_size)[... if mask is None else compute_block_means(mask, block_size) == 1]
            for plane, mask in zip(planes, valid_masks, strict=True)
        ]
        return [plane_means.ravel() for plane_means in means if plane_means.size]

    blurred = np.concatenate([np.empty(0), *compute_valid_block_means(3 * scale)])
    if not blurred.size or not (unit := float(blurred.std())):
        return []
    pedestal = float(np.percentile(blurred, 0.1)) if has_pedestal else 0.0
    mean = max((float(blurred.mean()) - pedestal) / unit, 0.01)
    dark_levels = [np.percentile(means, 1) for means in compute_valid_block_means(DARK_BLOCK_SIZE * scale)]
    dark_level = max((float(min(dark_levels, default=pedestal)) - pedestal) / unit, 0)
    standardized = [Normalization(pedestal, unit).normalize(plane) for plane in planes]
    band_powers = np.average(
        [
            compute_band_powers((plane - mean) * (1 if mask is None else mask), pixel_size / scale)
            for plane, mask in zip(standardized, valid_masks, strict=True)
        ],
        axis=0,
    ) / np.mean([1 if mask is None else mask.mean() for mask in valid_masks])
    return [
        Specimen(plane, mean, dark_level, band_powers, pixel_size, mask)
        for plane, mask in zip(standardized, valid_masks, strict=True)
    ]
