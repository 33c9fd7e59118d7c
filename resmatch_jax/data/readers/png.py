"""PNG. Pillow reads the header. imagecodecs reads the pixels, because Pillow reduces 16-bit color to 8 bits."""

from pathlib import Path

import imagecodecs
import numpy as np
from PIL.PngImagePlugin import PngImageFile

from resmatch_jax.data.arrays import PagedArray
from resmatch_jax.data.image import validate_shape
from resmatch_jax.data.metadata import ImageMetadata
from resmatch_jax.data.readers.series import RGB_CHANNELS, Series
from resmatch_jax.data.readers.units import convert_to_micrometers
from resmatch_jax.errors import UserError


def read_file(path: Path) -> list[Series]:
    """Return the only series of the file."""
    with PngImageFile(path) as header:
        validate_shape(header.size, "XY", str(path))
        if header.n_frames > 1:
            raise UserError(f"{path} is an animated PNG of {header.n_frames} frames. Export it as a TIFF stack.")
        dpi = dict(zip("XY", header.info.get("dpi", ()), strict=False))
        header.verify()
    absolute_path = path.absolute()

    def decode_image(_: int) -> np.ndarray:
        return imagecodecs.png_decode(absolute_path.read_bytes())

    # A palette or a transparent color changes the number of channels, so the shape is known only after decoding.
    pixels = decode_image(0)
    voxel_size = {axis: convert_to_micrometers(1 / dots, "inch") for axis, dots in dpi.items() if dots}
    data = PagedArray(pixels.shape, pixels.dtype, pixels.ndim, decode_image)
    return [Series(data, "YXC"[: pixels.ndim], ImageMetadata(voxel_size, channels=RGB_CHANNELS))]
