"""The `Image` type: lazily read pixels with their axes and metadata."""

import itertools
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from resmatch_jax.data.metadata import ImageMetadata
from resmatch_jax.errors import UserError

CANONICAL_AXES = "STCZYX"  # S indexes posterior samples, and occurs only in results
SQUARE_TOLERANCE = 0.01

MAX_PLANE_PIXELS = 2**30
MAX_PLANES = 2**20
MAX_PIXELS = 2**40

Key = tuple[int | slice, ...]


class ArrayLike(Protocol):
    """An array that supports indexing with integers and slices. It may read its pixels on demand."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, key: Any, /) -> Any: ...


@dataclass(frozen=True, eq=False)
class Image:
    """One series of a file, or an array.

    Attributes:
        data: the pixels, in stored axis order.
        axes: one letter of TCZYX per dimension of `data`. A file of posterior samples has a leading S.
        voxel_size: µm by axis letter, for those of Z, Y and X that are known. It overrides that of `metadata`.
        name: the file's stem, followed by `_sN` for series N of several.
        source: the description of the image in error messages.
        metadata: the voxel size, position, frame interval, channel labels, intensity unit and scene name.
    """

    data: ArrayLike
    axes: str
    voxel_size: Mapping[str, float] = field(default_factory=dict)
    name: str = "image"
    source: str = "the array"
    metadata: ImageMetadata = field(default_factory=ImageMetadata)

    def __post_init__(self) -> None:
        validate_axes(self.axes, self.shape, self.source)
        validate_shape(self.shape, self.axes, self.source)
        if self.data.dtype.kind not in "buif":
            raise UserError(f"{self.source} has dtype {self.data.dtype}. Convert it to real-valued intensities.")
        metadata = self.metadata.override_voxel_size(self.voxel_size).restrict_to_axes(self.axes, self.shape)
        object.__setattr__(self, "metadata", metadata)
        object.__setattr__(self, "voxel_size", metadata.voxel_size)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of `data`."""
        return tuple(self.data.shape)

    @property
    def plane_shape(self) -> tuple[int, int]:
        """The (height, width) of a plane."""
        return self.get_size("Y"), self.get_size("X")

    @property
    def plane_count(self) -> int:
        """The number of YX planes."""
        return math.prod(self.shape) // math.prod(self.plane_shape)

    @property
    def pixel_size(self) -> float | None:
        """The pixel size in µm, or None if it is unknown. Raises `UserError` if the pixels are not square."""
        y, x = self.voxel_size.get("Y"), self.voxel_size.get("X")
        if y and x and not math.isclose(y, x, rel_tol=SQUARE_TOLERANCE):
            raise UserError(
                f"{self.source} has pixels of {y:.4g} × {x:.4g} µm (Y × X), which are not square. "
                "Resample it, or pass --pixel-size (--voxel for a 3D command) if its metadata is wrong."
            )
        return x or y

    def get_size(self, axis: str) -> int:
        """Return the length of `axis`, or 1 if the image has no such axis."""
        return self.shape[self.axes.index(axis)] if axis in self.axes else 1

    def planes(self) -> list[dict[str, int]]:
        """Return the index of every YX plane, such as {"C": 0, "Z": 3}, in TCZ order regardless of the stored order."""
        outer_axes = sort_axes(self.axes)[:-2]
        indices = itertools.product(*(range(self.get_size(axis)) for axis in outer_axes))
        return [dict(zip(outer_axes, index, strict=True)) for index in indices]

    def read(self, **index: int | slice) -> np.ndarray:
        """Read part of the image.

        Args:
            **index: an integer or a slice by axis letter, as in `read(C=1, Y=slice(0, 64))`.

        Returns:
            A new float32 array with the remaining axes in STCZYX order.

        Raises:
            UserError: if the file is corrupt, or a pixel is NaN or infinite.
        """
        key, remaining_axes = resolve_index(self.axes, self.shape, index)
        with wrap_read_errors(self.source):
            block = np.asarray(self.data[key])
        with np.errstate(over="ignore"):  # float64 values beyond float32's range become inf, and are rejected below
            pixels = transpose_axes(block, remaining_axes, sort_axes(remaining_axes)).astype(np.float32, order="C")
        if block.dtype.kind == "f" and not np.isfinite(pixels).all():
            location = ", ".join(f"{axis}={i}" for axis, i in index.items() if not isinstance(i, slice))
            raise UserError(
                f"{self.source} has NaN or infinite pixels{f' at {location}' if location else ''}. "
                "Replace them with the background level, for example with numpy.nan_to_num."
            )
        return pixels


def sort_axes(axes: str) -> str:
    """Return the letters of `axes` in STCZYX order."""
    return "".join(axis for axis in CANONICAL_AXES if axis in axes)


def transpose_axes(array: np.ndarray, source_axes: str, target_axes: str) -> np.ndarray:
    """Return a view of `array` with its axes reordered from `source_axes` to `target_axes`."""
    return array.transpose([source_axes.index(axis) for axis in target_axes])


def resolve_index(axes: str, shape: tuple[int, ...], index: Mapping[str, int | slice]) -> tuple[Key, str]:
    """Convert an index by axis letter to a NumPy key.

    Args:
        axes: the axis letters of the array.
        shape: the shape of the array.
        index: an integer or a slice by axis letter. An axis that the array lacks may be indexed at 0.

    Returns:
        The key, and the letters of the axes that remain after indexing.
    """
    for axis, i in index.items():
        if axis not in axes and (axis not in CANONICAL_AXES or i != 0):
            raise IndexError(f"{axis}={i} is out of range for an image with axes {axes}")
    key = tuple(index.get(axis, slice(None)) for axis in axes)
    for axis, i, length in zip(axes, key, shape, strict=True):
        if not isinstance(i, slice) and not -length <= i < length:
            raise IndexError(f"{axis}={i} is out of range for an axis of length {length}")
    return key, "".join(axis for axis, i in zip(axes, key, strict=True) if isinstance(i, slice))


def validate_axes(axes: str, shape: tuple[int, ...], source: str) -> None:
    """Raise `UserError`, naming `source`, unless `axes` has one distinct, valid letter per dimension of `shape`."""
    letters = axes.removeprefix("S")
    if len(set(letters)) != len(letters) or not set("YX") <= set(letters) <= set("TCZYX"):
        raise UserError(
            f"{source}: {axes!r} are not valid axes. Pass --axes as letters of TCZYX, each at most once, "
            "including Y and X."
        )
    if len(axes) != len(shape):
        raise UserError(
            f"{source} has shape {shape}, but the axes {axes} name {len(axes)} dimensions. "
            "Pass --axes with one letter for each dimension."
        )


def validate_shape(shape: tuple[int, ...], axes: str, source: str) -> None:
    """Raise `UserError`, naming `source`, if `shape` is empty or exceeds the limits. Call it before allocating."""
    if min(shape, default=0) < 1:
        raise UserError(f"{source} has shape {shape} and contains no pixels. Export it again.")
    pixel_count = math.prod(shape)
    plane_pixels = math.prod(length for axis, length in zip(axes, shape, strict=True) if axis in "YX")
    if plane_pixels > MAX_PLANE_PIXELS or pixel_count // plane_pixels > MAX_PLANES or pixel_count > MAX_PIXELS:
        raise UserError(
            f"{source} declares the shape {shape}, beyond the limits of {MAX_PLANE_PIXELS:,} pixels per plane, "
            f"{MAX_PLANES:,} planes and {MAX_PIXELS:,} pixels in total. Split it, or export it again if it is corrupt."
        )


def make_corrupt_file_error(source: object, cause: str) -> UserError:
    """Return the error for the unreadable file `source`. `cause` is a clause without a final period."""
    return UserError(
        f"{source} cannot be read: {cause}. The file is truncated, corrupt, or not in the format that its extension "
        "indicates. Copy it again, or export it as TIFF."
    )


@contextmanager
def wrap_read_errors(source: object) -> Iterator[None]:
    """Convert any exception to a `UserError` that names `source`. Reader libraries raise many exception types."""
    try:
        yield
    except UserError:
        raise
    except PermissionError as error:
        raise UserError(f"{source} cannot be read: permission denied. Grant read permission on it.") from error
    except Exception as error:
        cause = str(error).partition("\n")[0][:200].rstrip(".") or type(error).__name__
        raise make_corrupt_file_error(source, cause) from error
