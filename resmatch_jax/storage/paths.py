"""Local paths and paths in buckets (gs://)."""

import functools
import importlib.util
import os
import re
import shutil
import tempfile
import unicodedata
from pathlib import Path
from typing import Any, cast

from resmatch_jax.errors import UserError

PathLike = str | os.PathLike[str]

_COPY_BUFFER_BYTES = 2**23


def is_remote(path: PathLike) -> bool:
    """Return whether `path` is a URL, such as gs://bucket/name."""
    return "://" in os.fspath(path)


def as_path(path: PathLike) -> Path:
    """Return a `Path` with ~ expanded, or for a bucket an `epath.Path`, which has the same methods."""
    if not is_remote(path):
        return Path(path).expanduser()
    from etils import epath

    if os.fspath(path).startswith("gs://"):
        _configure_gcsfs(path)
    return cast(Path, epath.Path(path))


def _configure_gcsfs(path: PathLike) -> None:
    if importlib.util.find_spec("gcsfs") is None:
        raise UserError(f"{path}: buckets require gcsfs. Install the gcs extra, or run: pip install gcsfs")
    import fsspec

    # By default it caches directory listings indefinitely, which hides the writes of other hosts and jobs.
    fsspec.config.conf.setdefault("gcs", {}).setdefault("cache_timeout", 0)


def get_absolute_path(path: PathLike) -> str:
    """Return the normalized absolute form of `path`. Symbolic links are not resolved."""
    return os.fspath(path) if is_remote(path) else os.path.abspath(as_path(path))


def get_canonical_path(path: PathLike) -> str:
    """Return a string that is equal for all paths to one file, with symbolic links resolved."""
    return get_absolute_path(path) if is_remote(path) else os.path.normcase(os.path.realpath(path))


def get_suffix(path: Path) -> str:
    """Return the last extension of `path` in lower case, with its dot."""
    return path.suffix.lower()


def get_natural_sort_key(path: PathLike) -> tuple[list[str | int], str]:
    """Return a case-insensitive sort key that orders numbers by value, so that 2 precedes 10."""
    tokens = re.split(r"([0-9]+)", casefold_name(os.fspath(path)))
    return [int(token) if i % 2 else token for i, token in enumerate(tokens)], os.fspath(path)


def casefold_name(name: str) -> str:
    """Return `name` as a case-insensitive file system compares it."""
    return unicodedata.normalize("NFC", name).casefold()


def ensure_local_copy(path: Path) -> Path:
    """Return `path` if it is local, and otherwise a local copy that exists until the process exits."""
    if not is_remote(path):
        return path
    copy_path = Path(tempfile.mkdtemp(dir=_get_download_directory().name)) / path.name
    copy_recursively(path, copy_path)
    return copy_path


def copy_recursively(source: Path, target: Path) -> None:
    """Copy a file or directory. Hidden files are copied last, so an OME-Zarr store opens only when it is complete."""
    if source.is_dir():
        target.mkdir(parents=True, exist_ok=True)
        for child in sorted(source.iterdir(), key=lambda child: child.name.startswith(".")):
            copy_recursively(child, target / child.name)
    else:
        with source.open("rb") as reader, target.open("wb") as writer:
            shutil.copyfileobj(reader, writer, _COPY_BUFFER_BYTES)


def remove_path(path: Path) -> None:
    """Remove a file or a directory tree, if it exists. For a symbolic link, only the link is removed."""
    if not path.is_dir() or os.path.islink(path):
        path.unlink(missing_ok=True)
    elif is_remote(path):
        cast(Any, path).rmtree()
    else:
        shutil.rmtree(path)


@functools.cache
def _get_download_directory() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="resmatch-")
