"""Incremental writing of images to TIFF, OME-Zarr or memory."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from resmatch_jax.data import tiff_writer
from resmatch_jax.data.headers import ImageHeader
from resmatch_jax.data.image import resolve_index, sort_axes, transpose_axes, validate_axes, wrap_read_errors
from resmatch_jax.data.metadata import ImageMetadata
from resmatch_jax.data.readers import tiff
from resmatch_jax.errors import UserError
from resmatch_jax.storage.atomic import wrap_write_errors
from resmatch_jax.storage.paths import PathLike, as_path, get_suffix
from resmatch_jax.storage.staging import stage_output

DTYPES = ("uint8", "uint16", "uint32", "int8", "int16", "int32", "float32", "float64")
# Rounding adds an error of 0.29, which is a tenth of this. An integer input has been rounded by its camera already.
_MIN_STD_OF_FLOAT_INPUT = 3.0
_MIN_STD_OF_INTEGER_INPUT = 1.0


class Writer:
    """Accepts the blocks of an image in any order. Pixels that are never written are zero.

    Attributes:
        shape: the shape of the image, in stored order.
        axes: its axis letters.
        dtype: its pixel type.
    """

    def __init__(self, store: Any, shape: Sequence[int], axes: str, dtype: np.dtype, name: str) -> None:
        self.shape, self.axes, self.dtype = tuple(shape), axes, dtype
        self._store, self._name = store, name
        self._written_count = self._clipped_count = 0

    @property
    def clipped_fraction(self) -> float:
        """The fraction of the written pixels that were outside the range of an integer `dtype`."""
        return self._clipped_count / max(self._written_count, 1)

    def write(self, block: np.ndarray, **index: int | slice) -> None:
        """Store a block.

        Args:
            block: the pixels, with the axes that `index` leaves, in STCZYX order.
            **index: an integer or a slice by axis letter, as for `Image.read`.
        """
        key, stored_axes = resolve_index(self.axes, self.shape, index)
        pixels, block_axes = np.asarray(block), sort_axes(stored_axes)
        expected_shape = transpose_axes(np.asarray(np.broadcast_to(0, self.shape)[key]), stored_axes, block_axes).shape
        if pixels.shape != expected_shape:
            raise ValueError(f"{index} selects {block_axes} {expected_shape}, but the block has shape {pixels.shape}")
        with wrap_write_errors(self._name):
            self._store[key] = transpose_axes(self._convert_dtype(pixels), block_axes, stored_axes)

    def _convert_dtype(self, pixels: np.ndarray) -> np.ndarray:
        self._written_count += pixels.size
        if self.dtype.kind == "f" or pixels.dtype == self.dtype:
            return pixels.astype(self.dtype, copy=False)
        limits = np.iinfo(self.dtype)
        rounded = np.rint(pixels, dtype=np.float64)  # float32 cannot represent the limits of 32-bit integers
        if np.isnan(rounded).any():
            raise UserError(f"{self._name} has NaN pixels, which {self.dtype} cannot represent. Use --dtype float32.")
        self._clipped_count += int(np.count_nonzero((rounded < limits.min) | (rounded > limits.max)))
        return np.asarray(np.clip(rounded, limits.min, limits.max), self.dtype)


class ArrayWriter(Writer):
    """A writer into the in-memory array `array`."""

    def __init__(self, shape: Sequence[int], axes: str, *, dtype: DTypeLike = "float32") -> None:
        validate_axes(axes, tuple(shape), "the result")
        self.array = np.zeros(shape, validate_output_dtype(dtype))
        super().__init__(self.array, shape, axes, self.array.dtype, "the result")


@contextmanager
def create_image(
    path: PathLike,
    shape: Sequence[int],
    axes: str,
    voxel_size: Mapping[str, float] | None = None,
    *,
    dtype: DTypeLike = "float32",
    provenance: Mapping[str, Any] | None = None,
    metadata: ImageMetadata | None = None,
) -> Iterator[Writer]:
    """Create an image file. It replaces any file at `path` when the context exits without an error.

    Args:
        path: the output. It is OME-Zarr if the extension is .zarr, and otherwise TIFF.
        shape: the shape in stored order.
        axes: letters of TCZYX in stored order, preceded by S for posterior samples.
        voxel_size: µm by axis letter. It overrides that of `metadata`.
        dtype: one of `DTYPES`. Values are rounded and clipped to an integer type.
        provenance: JSON values that describe how the image was produced. `read_provenance` returns them.
        metadata: the position, frame interval and labels to store, such as `Image.metadata`.

    Yields:
        The writer for the pixels.
    """
    target, shape, dtype = as_path(path), tuple(map(int, shape)), validate_output_dtype(dtype)
    validate_axes(axes, shape, str(target))
    metadata = (metadata or ImageMetadata()).override_voxel_size(voxel_size or {}).restrict_to_axes(axes, shape)
    header = ImageHeader(shape, axes, metadata, None if provenance is None else normalize_provenance(provenance))
    allocate_array: Any = tiff_writer.allocate_array
    if get_suffix(target) == ".zarr":
        from resmatch_jax.data.zarr_writer import allocate_array  # TensorStore is slow to import
    with stage_output(target) as temporary_path, ExitStack() as stack:
        with wrap_write_errors(target):
            store = stack.enter_context(allocate_array(temporary_path, header, dtype))
        yield Writer(store, shape, axes, dtype, str(target))
        with wrap_write_errors(target):
            stack.close()


def write_image(
    path: PathLike,
    array: np.ndarray,
    axes: str,
    voxel_size: Mapping[str, float] | None = None,
    *,
    dtype: DTypeLike = "float32",
    provenance: Mapping[str, Any] | None = None,
    metadata: ImageMetadata | None = None,
) -> float:
    """Write an array to an image file.

    Args:
        path: the output. It is OME-Zarr if the extension is .zarr, and otherwise TIFF.
        array: the pixels, with one dimension per letter of `axes`.
        axes: letters of TCZYX, preceded by S for posterior samples.
        voxel_size: µm by axis letter. It overrides that of `metadata`.
        dtype: one of `DTYPES`. Values are rounded and clipped to an integer type.
        provenance: JSON values that describe how the image was produced.
        metadata: the position, frame interval and labels to store, such as `Result.metadata`.

    Returns:
        The fraction of the pixels that were clipped.
    """
    array = np.asarray(array)
    with create_image(
        path, array.shape, axes, voxel_size, dtype=dtype, provenance=provenance, metadata=metadata
    ) as writer:
        canonical, outer_axes = transpose_axes(array, axes, sort_axes(axes)), sort_axes(axes)[:-2]
        for index in np.ndindex(canonical.shape[:-2]):
            writer.write(canonical[index], **dict(zip(outer_axes, index, strict=True)))
    return writer.clipped_fraction


def read_provenance(path: PathLike) -> dict[str, Any] | None:
    """Read the provenance of a TIFF or OME-Zarr result from its header.

    Args:
        path: the image file.

    Returns:
        The `provenance` that it was written with, or None if it is missing, truncated or not a result.
    """
    target, read_header = as_path(path), tiff.read_header
    if get_suffix(target) == ".zarr":
        from resmatch_jax.data.readers.zarr import read_header
    with suppress(UserError), wrap_read_errors(target):
        header = read_header(target)
        return None if header is None or header.provenance is None else dict(header.provenance)
    return None


def normalize_provenance(provenance: Mapping[str, Any]) -> dict[str, Any]:
    """Return `provenance` as it reads back from JSON. Arrays and tuples become lists, and other objects strings."""
    text = json.dumps(
        dict(provenance), default=lambda value: value.tolist() if hasattr(value, "tolist") else str(value)
    )
    return json.loads(text)


def validate_output_dtype(dtype: DTypeLike) -> np.dtype:
    """Return `dtype` as a NumPy dtype. Raises `UserError` unless it is one of `DTYPES`."""
    with suppress(TypeError):
        if (name := np.dtype(dtype).name) in DTYPES:
            return np.dtype(name)
    raise UserError(f"Results cannot be saved as {dtype}. Pass --dtype as one of {', '.join(DTYPES)}.")


def validate_rounding_error(dtype: DTypeLike, std: float, input_dtype: np.dtype, source: str) -> None:
    """Reject an integer output type that cannot resolve the intensities of a channel.

    Args:
        dtype: the output type.
        std: the standard deviation of the channel's intensities, in the output's units.
        input_dtype: the type in which the input is stored.
        source: the description of the input in the error message.

    Raises:
        UserError: if rounding would leave only a few distinct values.
    """
    min_std = _MIN_STD_OF_FLOAT_INPUT if input_dtype.kind == "f" else _MIN_STD_OF_INTEGER_INPUT
    if np.dtype(dtype).kind != "f" and 0 < std < min_std:
        raise UserError(
            f"{source} gives a result with a standard deviation of {std:.3g}, which --dtype {np.dtype(dtype)} would "
            "round to only a few distinct values. Use --dtype float32."
        )
