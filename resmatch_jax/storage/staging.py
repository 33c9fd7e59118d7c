"""Atomic writes of large outputs, which are built under a temporary name."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from resmatch_jax.storage.atomic import wrap_write_errors
from resmatch_jax.storage.locks import lock_path
from resmatch_jax.storage.paths import copy_recursively, is_remote, remove_path


@contextmanager
def stage_output(target: Path) -> Iterator[Path]:
    """Build a file or a directory that replaces `target` if the context exits without an error.

    Concurrent writers of one local `target` run one after the other.

    Args:
        target: the final path, local or in a bucket.

    Yields:
        The local path to create.
    """
    with ExitStack() as stack:
        with wrap_write_errors(target):
            if is_remote(target):
                staging_directory = Path(tempfile.mkdtemp(prefix="resmatch-"))
            else:
                stack.enter_context(lock_path(target))
                # The name is fixed, so that rerunning a killed command reclaims the space.
                staging_directory = target.with_name(f".{target.name}.partial")
                shutil.rmtree(staging_directory, ignore_errors=True)
                staging_directory.mkdir()
        stack.callback(shutil.rmtree, staging_directory, ignore_errors=True)
        temporary_path = staging_directory / uuid.uuid4().hex
        yield temporary_path
        with wrap_write_errors(target):
            (_upload_output if is_remote(target) else _rename_output)(temporary_path, target)


def _rename_output(temporary_path: Path, target: Path) -> None:
    if temporary_path.is_file():
        with temporary_path.open("r+b") as file:
            os.fsync(file.fileno())  # some file systems report a full disk only here
    elif target.exists():
        target.rename(temporary_path.with_name("replaced"))  # a directory cannot be renamed over another
    temporary_path.replace(target)


def _upload_output(temporary_path: Path, target: Any) -> None:
    if temporary_path.is_dir():
        with lock_path(target):
            remove_path(target)
            copy_recursively(temporary_path, target)
        return
    # Closing a failed upload publishes its first part, so it must not have the final name.
    partial = target.with_name(f".{target.name}.{temporary_path.name}.partial")
    try:
        copy_recursively(temporary_path, partial)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
