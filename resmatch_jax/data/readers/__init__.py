"""One module per family of formats. Each defines `read_file(path) -> list[Series]`, and is imported on first use."""

import importlib
from pathlib import Path

from resmatch_jax.data.image import validate_shape, wrap_read_errors
from resmatch_jax.data.readers.series import Series
from resmatch_jax.errors import UserError
from resmatch_jax.storage.paths import ensure_local_copy, get_suffix

READERS = {
    **dict.fromkeys([".tif", ".tiff", ".btf", ".tf2", ".tf8", ".lsm", ".stk", ".ome"], "tiff"),
    ".png": "png",
    ".mrc": "mrc",
    ".dv": "mrc",
    ".zarr": "zarr",
    ".czi": "czi",
    ".nd2": "nd2",
    ".lif": "lif",
}
_OPTIONAL_LIBRARIES = {"czifile", "nd2", "liffile"}


def get_reader_name(path: Path) -> str | None:
    """Return the name of the reader module for `path`, or None. A group inside a Zarr store needs no extension."""
    if name := READERS.get(get_suffix(path)):
        return name
    is_zarr = path.is_dir() and any((path / marker).exists() for marker in (".zgroup", ".zarray", "zarr.json"))
    return "zarr" if is_zarr else None


def read_series(path: Path) -> list[Series]:
    """Read the header of an image file.

    Args:
        path: a file or a Zarr store, local or in a bucket.

    Returns:
        Every series and position, in the file's order. Pixels are read on demand.

    Raises:
        UserError: if the format is unsupported, or the file is corrupt.
    """
    if not (reader_name := get_reader_name(path)):
        raise UserError(f"{path} is not in a supported format ({', '.join(READERS)}). Export it as TIFF.")
    try:
        reader = importlib.import_module(f"{__name__}.{reader_name}")
    except ModuleNotFoundError as error:
        if (library := (error.name or "").partition(".")[0]) not in _OPTIONAL_LIBRARIES:
            raise
        raise UserError(
            f"{path}: reading {get_suffix(path)} files requires {library}. Run: pip install {library} "
            '(or, in a clone of the repository: pip install ".[formats]").'
        ) from error
    with wrap_read_errors(path):
        all_series: list[Series] = reader.read_file(ensure_local_copy(path))
    if not all_series:
        raise UserError(f"{path} contains no images. Export it again.")
    for series in all_series:
        validate_shape(series.data.shape, series.axes, str(path))
    return [position for series in all_series for position in series.split_positions()]
