"""The classification of pixels as valid, padding, hot or saturated, and the replacement of the invalid ones."""

import enum
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, UInt8

from resmatch_jax.preprocessing.hot_pixels import HotPixels, interpolate_pixels
from resmatch_jax.preprocessing.padding import MASK_RADIUS, Padding
from resmatch_jax.preprocessing.saturation import compute_saturation_mask

CONTEXT_RADIUS = MASK_RADIUS + 1  # A pixel's class and its filled value depend on pixels up to this distance.


class PixelClass(enum.IntEnum):
    """The classes of pixels. A pixel that meets several definitions has the first of PADDING, HOT and SATURATED."""

    VALID = 0
    PADDING = 1
    """Not acquired: a border, a wedge, a dropped frame, a mask or a scale bar, with its interpolated edge."""
    HOT = 2
    """A defective pixel, hot or dead."""
    SATURATED = 3
    """Clipped, so its value is a lower bound."""


class ClassifiedBlock(NamedTuple):
    """A region of one plane.

    Attributes:
        pixels: the stored values, as float32.
        classes: the `PixelClass` of each pixel.
        filled: `pixels` with the dark level in place of padding, and the median of its neighbors in place of each
            hot pixel. Saturated pixels keep their value. It is `pixels` itself if there is nothing to replace.
    """

    pixels: Float[np.ndarray, "h w"]
    classes: UInt8[np.ndarray, "h w"]
    filled: Float[np.ndarray, "h w"]

    @property
    def valid_mask(self) -> Bool[np.ndarray, "h w"]:
        """The mask of the pixels of class `PixelClass.VALID`."""
        return self.classes == np.uint8(PixelClass.VALID)


@dataclass(frozen=True)
class PixelClassifier:
    """The parameters that identify one channel's invalid pixels. The default finds none."""

    padding: Padding = field(default_factory=Padding)
    hot_pixels: HotPixels = field(default_factory=HotPixels)
    saturation_levels: tuple[float, ...] = ()

    @property
    def is_trivial(self) -> bool:
        """Whether every pixel is valid."""
        return self == PixelClassifier()

    def classify_pixels(
        self, pixels: Float[np.ndarray, "h w"], origin: tuple[int, int] | None = None
    ) -> UInt8[np.ndarray, "h w"]:
        """Return the `PixelClass` of each pixel of a block whose first pixel lies at `origin` in its plane."""
        classes = np.zeros(pixels.shape, np.uint8)
        if self.saturation_levels:
            classes[compute_saturation_mask(pixels, self.saturation_levels)] = PixelClass.SATURATED
        if self.hot_pixels != HotPixels():
            classes[self.hot_pixels.compute_mask(pixels, origin)] = PixelClass.HOT
        if self.padding.values:
            # An isolated pixel that has the padding's value is dead.
            classes[self.padding.match_distinct_values(pixels)] = PixelClass.HOT
            classes[self.padding.compute_mask(pixels)] = PixelClass.PADDING
        return classes


def fill_pixels(
    pixels: Float[np.ndarray, "h w"], classes: UInt8[np.ndarray, "h w"], dark_level: float
) -> Float[np.ndarray, "h w"]:
    """Return `pixels` with `dark_level` in place of padding, and each hot pixel interpolated from its neighbors."""
    is_padding, is_hot = classes == np.uint8(PixelClass.PADDING), classes == np.uint8(PixelClass.HOT)
    is_replaced = is_padding | is_hot
    if not is_replaced.any():
        return pixels
    filled = np.where(is_padding, np.float32(dark_level), pixels)
    if is_hot.any():
        filled[is_hot] = np.nan_to_num(interpolate_pixels(pixels, is_hot, ~is_replaced), nan=dark_level)
    return filled
