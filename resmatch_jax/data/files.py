"""Finding and opening image files."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from resmatch_jax.data.arrays import ArrayView
from resmatch_jax.data.image import ArrayLike, Image, wrap_read_errors
from resmatch_jax.data.readers import READERS, get_reader_name, read_series
from resmatch_jax.data.readers.series import UNKNOWN_AXIS, Series
from resmatch_jax.data.slices import assemble_slices
from resmatch_jax.errors import UserError, format_list
from resmatch_jax.storage.paths import PathLike, as_path, get_absolute_path, get_natural_sort_key, is_remote

Source = PathLike | np.ndarray | Image
VoxelSize = Sequence[float]

MAX_GUESSED_CHANNELS = 4


class _NamedSeries(NamedTuple):
    """A series with the values of `Image.name` and `Image.source`."""

    series: Series
    name: str
    source: str


def as_list(sources: Source | Sequence[Source]) -> list[Source]:
    """Return a list or tuple of sources as a list, and a single source as a list of one."""
    return list(sources) if isinstance(sources, list | tuple) else [cast(Source, sources)]


def open_images(
    source: Source, *, axes: str | None = None, pixel_size: float | None = None, voxel: VoxelSize | None = None
) -> list[Image]:
    """Open every series or position of a source. Pixels are read on demand.

    Args:
        source: a file, an OME-Zarr store, an array or an `Image`.
        axes: letters of TCZYX in stored order. They override the file's.
        pixel_size: the pixel size in µm. It overrides the file's.
        voxel: the (z, y, x) voxel size in µm. It overrides the file's.

    Returns:
        The images, in the file's order.

    Raises:
        UserError: if the source is missing or corrupt, or its axes are ambiguous.
    """
    voxel_size = _parse_size_overrides(pixel_size, voxel)
    return [_create_image(named_series, axes, voxel_size) for named_series in _read_all_series(source)]


def open_image(
    source: Source, *, axes: str | None = None, pixel_size: float | None = None, voxel: VoxelSize | None = None
) -> Image:
    """Open a source that contains exactly one image. Pixels are read on demand.

    Args:
        source: a file, an OME-Zarr store, an array or an `Image`.
        axes: letters of TCZYX in stored order. They override the file's.
        pixel_size: the pixel size in µm. It overrides the file's.
        voxel: the (z, y, x) voxel size in µm. It overrides the file's.

    Returns:
        The image.
    """
    return _create_image(_read_single_series(source), axes, _parse_size_overrides(pixel_size, voxel))


def open_stack(
    source: Source, *, axes: str | None = None, pixel_size: float | None = None, voxel: VoxelSize | None = None
) -> Image:
    """Open an image that has a Z axis.

    Args:
        source: as for `open_image`, or a directory of 2D slices.
        axes: letters of TCZYX in stored order. They override the file's.
        pixel_size: the pixel size in µm. It overrides the file's.
        voxel: the (z, y, x) voxel size in µm. It overrides the file's.

    Returns:
        The image, with at least two planes along Z.
    """
    if isinstance(source, str | os.PathLike) and _is_plain_directory(as_path(source)):
        named_series = _read_slice_directory(as_path(source))
    else:
        named_series = _read_single_series(source)
    image = _create_image(named_series, axes, _parse_size_overrides(pixel_size, voxel), expect_stack=True)
    if image.get_size("Z") < 2:
        raise UserError(
            f"{image.source} has axes {image.axes} and shape {image.shape}, with no planes along Z. "
            "Pass a z stack or a directory of its slices, or pass --axes if the axes are mislabeled."
        )
    return image


def find_images(paths: Sequence[PathLike] | PathLike, *, recursive: bool = False) -> list[Path]:
    """Expand directories to the image files in them.

    Args:
        paths: files and directories.
        recursive: whether to search subdirectories.

    Returns:
        Distinct files, in natural order within each directory. A multi-file OME-TIFF is listed once.

    Raises:
        UserError: if a path does not exist, or a directory contains no images.
    """
    files: dict[str, Path] = {}
    for path in map(_require_path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        images = list(_iterate_image_files(path, recursive)) if _is_plain_directory(path) else [path]
        if not images:
            names = sorted(child.name for child in path.iterdir())
            raise UserError(
                f"{path} contains no images (found: {format_list(names) or 'nothing'}). "
                f"Pass the directory that directly contains the files: {', '.join(READERS)}."
            )
        for image in images:
            files.setdefault(get_absolute_path(image), image)
    if not files:
        raise UserError("No input was specified. Pass at least one image file or directory.")
    return list(_deduplicate_ome_sets(list(files.values())))


def get_stem(path: PathLike) -> str:
    """Return the name of `path` without its format's extensions, such as .ome.tif."""
    return re.sub(r"(\.companion|\.ome)?\.[^.]+$", "", as_path(path).name, flags=re.IGNORECASE) or "image"


def _read_all_series(source: Source) -> list[_NamedSeries]:
    if isinstance(source, Image):
        return [_NamedSeries(Series(source.data, source.axes, source.metadata), source.name, source.source)]
    if not isinstance(source, str | os.PathLike):
        array = np.asarray(source)
        return [_NamedSeries(Series(array, UNKNOWN_AXIS * array.ndim), "image", "the array")]
    path = _require_path(source)
    if _is_plain_directory(path):
        raise UserError(f"{path} is a directory. Pass one image file in it.")
    all_series, stem = read_series(path), get_stem(path)
    if len(all_series) == 1:
        return [_NamedSeries(all_series[0], stem, str(path))]
    return [_NamedSeries(series, f"{stem}_s{n}", f"{path} (series {n})") for n, series in enumerate(all_series, 1)]


def _read_single_series(source: Source) -> _NamedSeries:
    all_series = _read_all_series(source)
    if len(all_series) > 1:
        layouts = format_list([f"{series.axes} {series.data.shape}" for series, _, _ in all_series])
        raise UserError(
            f"{source} contains {len(all_series)} images ({layouts}), but one is required. "
            "Export one of them as TIFF, or in Python select it from resmatch_jax.data.files.open_images()."
        )
    return all_series[0]


def _read_slice_directory(directory: Path) -> _NamedSeries:
    files = find_images([directory])
    if len(files) == 1:
        return _read_single_series(files[0])
    stack = assemble_slices(directory, {file: _read_single_series(file).series.squeeze() for file in files})
    return _NamedSeries(stack, as_path(get_absolute_path(directory)).name, str(directory))


def _create_image(
    named_series: _NamedSeries, axes: str | None, voxel_size: dict[str, float], expect_stack: bool = False
) -> Image:
    series, name, source = named_series
    if axes is None:
        data, axes = series.data, _infer_axes(series, source, expect_stack)
    else:
        axes = axes.strip().upper()
        data = _insert_singleton_axes(series, axes)
    return Image(data, axes, voxel_size, name, source, series.metadata)


def _infer_axes(series: Series, source: str, expect_stack: bool) -> str:
    """Name the unnamed axes of `series`, or raise `UserError` if they are ambiguous."""
    shape, axes = series.data.shape, list(series.axes)
    if len(shape) < 2:
        raise UserError(f"{source} has shape {shape}, but an image requires at least two dimensions.")
    if "X" not in axes:
        axes[-2:] = "YX"
    unnamed_dims = sorted((i for i, axis in enumerate(axes) if axis == UNKNOWN_AXIS), key=lambda i: (-shape[i], -i))
    if not unnamed_dims:
        return "".join(axes)
    unused_axes = [axis for axis in "ZCT" if axis not in axes]
    lengths = [shape[i] for i in unnamed_dims if shape[i] > 1]
    may_be_channels = "C" in unused_axes and not expect_stack and any(n <= MAX_GUESSED_CHANNELS for n in lengths)
    may_be_channels_last = axes[-1] == "X" and shape[-1] <= MAX_GUESSED_CHANNELS
    if len(lengths) > 1 or len(unnamed_dims) > len(unused_axes) or may_be_channels or may_be_channels_last:
        examples = {3: "CYX, ZYX, TYX or YXC", 4: "ZCYX, CZYX, TCYX or TZYX"}.get(len(shape), "TZCYX or TCZYX")
        raise UserError(
            f"{source} has shape {shape} and does not specify which axes are channels, planes or frames. "
            f"Name them with --axes (axes= in Python), such as {examples}."
        )
    for i, axis in zip(unnamed_dims, unused_axes, strict=False):
        axes[i] = axis
    return "".join(axes)


def _insert_singleton_axes(series: Series, axes: str) -> ArrayLike:
    """Files omit axes of length 1, so `axes="TCZYX"` also matches a file with the axes CZYX."""
    lengths = dict(zip(series.axes, series.data.shape, strict=True))
    if len(axes) > len(series.axes) and "".join(axis for axis in axes if axis in lengths) == series.axes:
        return ArrayView(series.data, [lengths.get(axis, 1) for axis in axes])
    return series.data


def _parse_size_overrides(pixel_size: float | None, voxel: VoxelSize | None) -> dict[str, float]:
    sizes = {}
    if voxel is not None:
        if len(voxel) != 3 or not all(0 < size < math.inf for size in voxel):
            raise UserError(f"--voxel must be three positive sizes in µm (Z Y X), got {voxel}.")
        sizes = dict(zip("ZYX", map(float, voxel), strict=True))
    if pixel_size is not None:
        if not 0 < pixel_size < math.inf:
            raise UserError(f"--pixel-size must be a positive size in µm, such as 0.065, got {pixel_size}.")
        if sizes and not sizes["Y"] == sizes["X"] == pixel_size:
            raise UserError(f"--pixel-size {pixel_size} contradicts --voxel {voxel}. Pass only one of them.")
        sizes |= dict.fromkeys("YX", float(pixel_size))
    return sizes


def _require_path(source: PathLike) -> Path:
    path = as_path(source)
    with wrap_read_errors(path):
        if not path.exists():
            raise UserError(f"{path} does not exist. Check the path.")
    return path.resolve() if path.name in ("", "..") and get_reader_name(path) else path


def _is_plain_directory(path: Path) -> bool:
    return path.is_dir() and get_reader_name(path) != "zarr"


def _iterate_image_files(directory: Path, recursive: bool) -> Iterator[Path]:
    with wrap_read_errors(directory):
        children = sorted(directory.iterdir(), key=get_natural_sort_key)
    for child in children:
        if child.name.startswith(".") or child.name == "__MACOSX":
            continue
        if _is_plain_directory(child):
            yield from _iterate_image_files(child, recursive) if recursive else ()
        elif get_reader_name(child):
            yield child


def _deduplicate_ome_sets(files: list[Path]) -> Iterator[Path]:
    from resmatch_jax.data.readers import ome, tiff

    listed_members: set[str] = set()
    for file in files:
        if get_absolute_path(file) in listed_members:
            continue
        if not is_remote(file) and get_reader_name(file) == "tiff":
            # An unreadable file is reported when it is opened, so that the caller can continue with the others.
            try:
                with wrap_read_errors(file), tiff.raise_on_logged_corruption(file):
                    ome_set = ome.find_ome_set(file)
            except UserError:
                ome_set = None
            if ome_set:
                if listed_members & (members := set(map(get_absolute_path, ome_set.files))):
                    continue
                listed_members |= members
        yield file
