"""MRC, and its Priism dialect, which DeltaVision and structured-illumination microscopes write."""

from pathlib import Path
from typing import Any

import mrc
import numpy as np
from mrcfile import dtypes, utils

from resmatch_jax.data.arrays import RawArray
from resmatch_jax.data.image import make_corrupt_file_error
from resmatch_jax.data.metadata import ChannelDisplay, ImageMetadata
from resmatch_jax.data.readers.series import Series
from resmatch_jax.data.readers.units import convert_to_micrometers

_HEADER_BYTES = 1024
_BIG_ENDIAN_STAMP = 0x11
_PRIISM_SIGNATURE = b"\xa0\xc0"


def read_file(path: Path) -> list[Series]:
    """Return the only series of the file."""
    return [(_open_priism(path) if mrc.DVFile.is_supported_file(str(path)) else _open_standard(path)).squeeze()]


def _open_priism(path: Path) -> Series:
    with mrc.DVFile(path) as file:
        header = file.hdr
        data = RawArray(path, _HEADER_BYTES + header.ext_hdr_len, file.shape, file.dtype)
        if header.n_sections != header.nc * header.nt * header.nz:
            raise make_corrupt_file_error(path, f"its {header.n_sections} planes do not match the axes {file.sizes}")
        wavelengths = [getattr(header, f"wave{index + 1}", 0) for index in range(header.nc)]
        metadata = ImageMetadata(
            voxel_size={axis: getattr(file.voxel_size, axis.lower()) for axis in "ZYX"},
            position={"Z": header.z0, "Y": header.y0, "X": header.x0},
            frame_interval=_read_frame_interval(file),
            channels=tuple(ChannelDisplay(f"{value} nm" if value > 0 else None) for value in wavelengths),
        )
        return Series(data, file.axes, metadata)


def _read_frame_interval(file: Any) -> float | None:
    header = file.hdr
    has_timestamps = header.n_ints == 8 and header.n_floats >= 14  # the layout of DeltaVision's extended header
    if header.nt < 2 or not has_timestamps or header.ext_hdr_len < 4 * header.n_sections * (8 + header.n_floats):
        return None
    second_frame = np.ravel_multi_index([int(axis == "T") for axis in file.axes[:-2]], file.shape[:-2])
    return file.ext_hdr.frame(int(second_frame)).timeStampSeconds - file.ext_hdr.frame(0).timeStampSeconds


def _open_standard(path: Path) -> Series:
    # mrcfile.open rejects BioSR's headers, and allocates an extended header of any declared size.
    header: Any = np.rec.fromfile(path, dtypes.HEADER_DTYPE, shape=())
    if header.machst[0] == _BIG_ENDIAN_STAMP or header.mode > 0xFFFF:
        header = header.view(header.dtype.newbyteorder())
    shape = utils.data_shape_from_header(header)
    data = RawArray(path, _HEADER_BYTES + int(header.nsymbt), shape, utils.data_dtype_from_header(header))
    # BioSR has the Priism signature at an offset of two bytes. Like Priism, it stores the voxel size in µm in place
    # of the cell size in Å. A standard cell is at least 1 Å wide.
    is_biosr = _PRIISM_SIGNATURE in bytes(header.extra1) or header.cella.x < 1
    voxel_size, position = {}, {}
    for axis in "zyx":
        cell_size, sample_count = float(header.cella[axis]), int(header[f"m{axis}"])
        if is_biosr:
            voxel_size[axis.upper()] = cell_size
        elif sample_count:
            voxel_size[axis.upper()] = convert_to_micrometers(cell_size / sample_count, "angstrom")
            position[axis.upper()] = convert_to_micrometers(header.origin[axis], "angstrom")
    return Series(data, "TZYX"[-len(shape) :], ImageMetadata(voxel_size, position))
