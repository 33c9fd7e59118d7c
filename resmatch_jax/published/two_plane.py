"""The authors' two-plane TIFF files: plane 0 is the target, and plane 1 is the input with each pixel repeated 2×2."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from resmatch_jax.data.files import Source, find_images, get_stem
from resmatch_jax.data.image import Image, wrap_read_errors
from resmatch_jax.data.readers import read_series
from resmatch_jax.errors import UserError
from resmatch_jax.preprocessing.binning import BinnedPlane, is_repeated
from resmatch_jax.preprocessing.intensity import measure_channels
from resmatch_jax.published.subsets import INPUT_PIXEL_SIZE, SCALE
from resmatch_jax.storage.paths import PathLike, as_path, get_absolute_path

if TYPE_CHECKING:
    from resmatch_jax.datasets.pairs import ImagePair, Split

TFDS_PREFIX = "tfds:"
SPLIT_BY_DIRECTORY: dict[str, "Split"] = {"train_crop": "train", "val_crop": "val", "val": "val", "test": "test"}
FID_DIRECTORY = "train_crops_fid_filtered"


class TwoPlaneImage(NamedTuple):
    """One file: its stem, its description for error messages, and its two (h, w) planes as they are stored."""

    name: str
    source: str
    target: np.ndarray
    input: np.ndarray

    def to_input_image(self, pixel_size: float | None = None) -> Image:
        """Return the input on the camera's grid, (h/2, w/2). `pixel_size` is in µm, and defaults to BioSR's."""
        sizes = dict.fromkeys("YX", pixel_size or INPUT_PIXEL_SIZE)
        return Image(BinnedPlane(self.input), "YX", sizes, self.name, self.source)

    def to_pair(self, split: "Split", pixel_size: float | None = None) -> "ImagePair":
        """Return an `ImagePair` without registration: the offset is 0, and many crops are too empty to measure it."""
        from resmatch_jax.datasets.pairs import ImagePair  # it imports SciPy, which prediction does not need

        observed = self.to_input_image(pixel_size)
        sizes = {axis: size / SCALE for axis, size in observed.voxel_size.items()}
        target = Image(self.target, "YX", sizes, self.name, self.source)
        statistics = measure_channels(observed), measure_channels(target)
        return ImagePair(self.name, split, observed, target, SCALE, (0.0, 0.0), *statistics)


def is_subset_directory(directory: Path) -> bool:
    """Return whether `directory` has the layout of one of the authors' subsets."""
    return (directory / "train_crop").is_dir()


def open_two_plane_input(
    source: Source, axes: str | None, pixel_size: float | None, two_plane: bool = False
) -> Image | None:
    """Open the input plane of one of the authors' files.

    Args:
        source: a path or an array.
        axes: the axes that the user specified. If given, `source` is an ordinary image, unless `two_plane` is set.
        pixel_size: the input's pixel size in µm, by default BioSR's.
        two_plane: whether `source` is known to be a two-plane file. Otherwise it must be in a subset's directory,
            because two planes could also be two channels.

    Returns:
        The input on the camera's grid, or None if `source` is not a two-plane file.
    """
    if not isinstance(source, str | os.PathLike):
        if two_plane:
            raise UserError(
                "two_plane=True requires a file, got an array. Omit it, and pass the input plane[::2, ::2]."
            )
        return None
    path = as_path(get_absolute_path(source))
    if two_plane:
        return read_two_plane_image(path).to_input_image(pixel_size)
    subset = path.parent.parent
    if axes is not None or path.parent.name not in SPLIT_BY_DIRECTORY or not is_subset_directory(subset):
        return None
    try:
        image = read_two_plane_image(path)
    except UserError:
        return None
    is_published = (subset / FID_DIRECTORY).is_dir() or is_repeated(image.input)
    return image.to_input_image(pixel_size) if is_published else None


def read_two_plane_image(path: Path) -> TwoPlaneImage:
    """Read the file at `path`, or raise `UserError` if it does not have the shape (2, h, w) with even h and w."""
    series = read_series(path)
    shape = series[0].squeeze().data.shape
    if len(series) > 1 or len(shape) != 3 or shape[0] != 2 or shape[1] % SCALE or shape[2] % SCALE:
        raise UserError(
            f"{path} has shape {shape}, but the authors' two-plane files have shape (2, h, w) with even h and w. "
            "For ordinary images, omit --two-plane, and pass --input and --target instead of --data."
        )
    target, observed = Image(series[0].squeeze().data, "CYX", source=str(path)).read()
    return TwoPlaneImage(get_stem(path), str(path), target, observed)


def read_two_plane_images(directory: Path) -> Iterator[TwoPlaneImage]:
    """Lazily read every file in `directory`, in natural order."""
    return map(read_two_plane_image, find_images(directory))


def load_evaluation_pairs(data: PathLike, pixel_size: float | None = None) -> tuple[list["ImagePair"], Path | None]:
    """Load two-plane files as test pairs.

    Args:
        data: a subset's directory, whose test/ is used, or any directory of two-plane files.
        pixel_size: the inputs' pixel size in µm, by default BioSR's.

    Returns:
        The pairs, and the subset's directory of FID reference crops if it has one.
    """
    if os.fspath(data).startswith(TFDS_PREFIX):
        raise UserError(f"--data {data} is for training only. Pass a directory that 'resmatch download' created.")
    directory = as_path(get_absolute_path(data))
    if (directory / "test").is_dir():
        directory = directory / "test"
    reference = directory.parent / FID_DIRECTORY
    pairs = [image.to_pair("test", pixel_size) for image in read_two_plane_images(directory)]
    return pairs, reference if reference.is_dir() else None


def read_reference_planes(directory: PathLike) -> Iterator[np.ndarray]:
    """Yield every plane of every file in `directory` as a float32 (h, w) array, regardless of the files' axes."""
    for path in find_images(directory):
        for series in read_series(path):
            with wrap_read_errors(path):
                pixels = np.asarray(series.data[...], np.float32)
            yield from pixels.reshape(-1, *pixels.shape[-2:])
