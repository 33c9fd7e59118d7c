"""Exclusive locks on local paths, and leases on paths in buckets. A job that is killed releases both."""

import logging
import os
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

import filelock

from resmatch_jax.errors import UserError
from resmatch_jax.storage.atomic import wrap_write_errors, write_bytes
from resmatch_jax.storage.paths import PathLike, as_path, is_remote

logger = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 10.0
_RETRY_SECONDS = 0.1


class DirectoryLockedError(UserError):
    """Another job holds the lock on `directory`."""

    def __init__(self, directory: PathLike) -> None:
        super().__init__(f"{directory}: another job is using this directory. Stop it, or pass another --out.")


def lock_directory(directory: PathLike) -> AbstractContextManager[None]:
    """Return a context that creates `directory` and locks it. It raises `DirectoryLockedError` instead of waiting."""
    return _acquire_lock(as_path(directory) / ".lock")


@contextmanager
def lock_path(path: Path) -> Iterator[None]:
    """Lock the name `path`, which need not exist, waiting for any other holder. No lock file remains afterwards."""
    lock_file = path.with_name(f".{path.name}.lock")
    lock = None if is_remote(path) else _get_file_lock(lock_file)
    if lock and lock.is_locked:
        raise UserError(f"{path} is already being written by this thread. Finish that write first.")
    with ExitStack() as stack:
        is_waiting = False
        while True:
            with suppress(DirectoryLockedError):
                stack.enter_context(_acquire_lock(lock_file))
                break
            if not is_waiting:
                logger.warning(f"Waiting for another job that is writing {path}.")
            is_waiting = True
            time.sleep(_RETRY_SECONDS)
        try:
            yield
        finally:
            # filelock retries if the file that it has locked was unlinked. Windows cannot unlink an open file.
            if lock:
                with suppress(OSError):
                    lock_file.unlink()


def _acquire_lock(lock_file: Path) -> AbstractContextManager[None]:
    return (_hold_lease if is_remote(lock_file) else _hold_file_lock)(lock_file)


def _get_file_lock(lock_file: Path) -> filelock.BaseFileLock:
    """Return the process's lock object for `lock_file`. It is reentrant, and its state is per thread."""
    return filelock.FileLock(os.path.abspath(lock_file), blocking=False, is_singleton=True)


@contextmanager
def _hold_file_lock(lock_file: Path) -> Iterator[None]:
    lock = _get_file_lock(lock_file)
    with wrap_write_errors(lock_file.parent):
        lock_file.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise DirectoryLockedError(lock_file.parent) from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _hold_lease(lease_file: Path) -> Iterator[None]:
    """Buckets have no locks. The holder rewrites `lease_file` periodically, and an unchanged lease has expired."""
    released = threading.Event()

    def read_token() -> bytes | None:
        with suppress(FileNotFoundError):
            return lease_file.read_bytes()
        return None

    def renew_until_released() -> None:
        while not released.wait(HEARTBEAT_SECONDS):
            with suppress(UserError):  # a persistent failure is reported by the job's next write
                write_bytes(lease_file, uuid.uuid4().bytes)

    if token := read_token():
        time.sleep(3 * HEARTBEAT_SECONDS)
        if read_token() not in (token, None):
            raise DirectoryLockedError(lease_file.parent)
    write_bytes(lease_file, uuid.uuid4().bytes)
    heartbeat = threading.Thread(target=renew_until_released, daemon=True)
    heartbeat.start()
    try:
        yield
    finally:
        released.set()
        heartbeat.join()
        lease_file.unlink(missing_ok=True)
