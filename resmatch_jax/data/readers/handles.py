"""A cache of open files, for reader libraries that parse a file's entire index whenever they open it."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack

MAX_OPEN_FILES = 4

_open_files: dict[object, tuple[object, ExitStack]] = {}  # in order from least to most recently used


def get_cached_handle[File](opener: Callable[[], AbstractContextManager[File]]) -> File:
    """Return the cached file of `opener`, opening it if necessary. Only a `PagedArray` decoder may call this."""
    if opener in _open_files:
        file, exit_stack = _open_files.pop(opener)
    else:
        if len(_open_files) == MAX_OPEN_FILES:
            _open_files.pop(next(iter(_open_files)))[1].close()
        exit_stack = ExitStack()
        file = exit_stack.enter_context(opener())
    _open_files[opener] = file, exit_stack
    return file  # type: ignore[return-value]
