"""Atomic writes of small files: after a crash, a file has either its old or its new content."""

import errno
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from resmatch_jax.errors import UserError
from resmatch_jax.storage.paths import PathLike, as_path, is_remote

_REMEDIES = {
    **dict.fromkeys([errno.ENOSPC, errno.EDQUOT], "Free some space, or use another directory."),
    **dict.fromkeys([errno.EACCES, errno.EPERM], "Grant write permission, or use another directory."),
    errno.ENAMETOOLONG: "Shorten the name of the input or of the directory.",
}


@contextmanager
def wrap_write_errors(path: PathLike) -> Iterator[None]:
    """Convert an `OSError` to a `UserError` that names `path`, the cause and the remedy."""
    try:
        yield
    except OSError as error:
        cause = "a file exists where a directory is required" if isinstance(error, FileExistsError) else error.strerror
        remedy = _REMEDIES.get(error.errno or 0, "Use another directory.")
        raise UserError(f"{path}: cannot be written ({cause or error}). {remedy}") from error


def write_bytes(path: PathLike, content: bytes) -> None:
    """Replace the file at `path` with `content` atomically, creating its parent directories."""
    target = as_path(path)
    with wrap_write_errors(target):
        if is_remote(target):  # writing an object is atomic
            target.write_bytes(content)
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = target.with_name(f".{uuid.uuid4().hex}.part")
        try:
            with temporary_path.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())  # a preempted machine loses its page cache
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)


def remove_partial_files(directory: Path) -> None:
    """Remove the temporary files of killed `write_bytes` calls. The caller must hold the lock on `directory`."""
    for path in directory.glob(f".{'[0-9a-f]' * 32}.part"):
        path.unlink()


def encode_json(value: Any) -> bytes:
    """Return `value` as indented UTF-8 JSON. Infinity and NaN, which JSON lacks, become null."""
    finite_value = json.loads(json.dumps(value), parse_constant=lambda _: None)
    return (json.dumps(finite_value, indent=2, ensure_ascii=False) + "\n").encode(errors="backslashreplace")


def write_json(path: PathLike, value: Any) -> None:
    """Write `encode_json(value)` to `path` atomically."""
    write_bytes(path, encode_json(value))


def read_json(path: PathLike) -> Any:
    """Return the parsed content of the JSON file `path`. Raises `UserError` if it is not valid JSON."""
    try:
        return json.loads(as_path(path).read_bytes())
    except ValueError as error:
        raise UserError(f"{path}: is not valid JSON ({error}). Restore it, or pass another --out.") from error
