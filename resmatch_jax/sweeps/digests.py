"""Digests of settings and of image files."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from resmatch_jax.data.readers import get_reader_name


def hash_json(value: Any) -> str:
    """Return 10 hexadecimal digits that identify dataclasses and JSON values, whatever the order of their keys."""
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:10]


def hash_files(paths: Sequence[Path]) -> str | None:
    """Return a digest of the names and bytes of the given files and of the images in the given directories.

    Modification times are ignored, so a copy has the same digest. The result is None if a path cannot be read.
    """
    digest = hashlib.sha256()
    try:
        for root in paths:
            for path in _list_image_files(root):
                with path.open("rb") as file:
                    digest.update(path.relative_to(root).as_posix().encode(errors="surrogateescape"))
                    digest.update(hashlib.file_digest(file, "sha256").digest())  # type: ignore[arg-type]
    except OSError:
        return None
    return digest.hexdigest()[:16]


def _list_image_files(root: Path) -> list[Path]:
    """List the files that training reads: a directory's images, or those at any depth if it has none."""
    if not root.is_dir():
        return [root]
    images = [root] if get_reader_name(root) else [*_find_images(root, False)] or [*_find_images(root, True)]
    return [path for image in images for path in _list_files(image)]


def _find_images(directory: Path, recursive: bool) -> Iterator[Path]:
    for child in _list_children(directory):
        if child.name.startswith("."):
            continue
        if get_reader_name(child):
            yield child
        elif recursive and child.is_dir():
            yield from _find_images(child, recursive)


def _list_files(path: Path) -> list[Path]:
    return [file for child in _list_children(path) for file in _list_files(child)] if path.is_dir() else [path]


def _list_children(directory: Path) -> list[Path]:
    return sorted(directory.iterdir(), key=lambda child: child.name)
