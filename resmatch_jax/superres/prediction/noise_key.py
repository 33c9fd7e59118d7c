"""Derivation of a plane's sampling noise from the seed and the plane's content."""

import hashlib
from collections.abc import Sequence

import numpy as np

from resmatch_jax.data.image import Image

_MIN_STRIP_COUNT = 16
_MAX_STRIP_PIXELS = 2**22


def derive_noise_key(seed: int, image: Image, plane: dict[str, int], plane_id: Sequence[int]) -> np.ndarray:
    """Derive the PRNG key of one plane's posterior samples.

    The content enters as the position of the maximum in each horizontal strip. These positions differ between
    unrelated images, whose noise is therefore independent. Unlike a digest of the pixels, they are invariant to gain
    and offset, so the samples for `a * x + b` remain `a * samples + b`. File names and file order have no effect.

    Args:
        seed: the user's seed.
        image: the input image.
        plane: the index of the plane in `image`.
        plane_id: integers that distinguish identical planes of one image.

    Returns:
        The data of a threefry key: uint32, shape (2,).
    """
    height, width = image.plane_shape
    row_count = max(min(height // _MIN_STRIP_COUNT, _MAX_STRIP_PIXELS // width), 1)
    maxima = [image.read(**plane, Y=slice(top, top + row_count)).argmax() for top in range(0, height, row_count)]
    content = np.array([seed, height, width, *plane_id, *maxima], "<i8")
    return np.frombuffer(hashlib.sha256(content.data).digest(), "<u4", 2).astype(np.uint32)
