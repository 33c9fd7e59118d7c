"""The files that an evaluation or a comparison owns in its output directory."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from resmatch_jax.artifacts.outputs import validate_replaceable, write_output
from resmatch_jax.artifacts.provenance import remove_with_provenance
from resmatch_jax.errors import UserError
from resmatch_jax.storage.locks import lock_path

# These identify the files that version 0.6 wrote without provenance.
_LEGACY_MARKERS = {
    "metrics.json": b'"model_fingerprint":',
    "report.html": b'<main class="report"><h1>',
    "metrics.csv": b"label,steps,model,",
}


def validate_output_directory(directory: Path, filenames: tuple[str, ...] = ("metrics.json", "report.html")) -> None:
    """Raise `UserError` if writing `filenames` in `directory` would replace a user's file."""
    if directory.exists() and not directory.is_dir():
        raise UserError(f"--out {directory} is a file. Pass a directory.")
    for name in filenames:
        validate_replaceable(directory / name, _LEGACY_MARKERS[name])


def write_output_files(directory: Path, contents: Mapping[str, bytes], row_count: int = 0) -> None:
    """Replace the files of an earlier evaluation or comparison, and delete those that are now stale.

    Args:
        directory: the output directory. Concurrent jobs write it one after the other.
        contents: the content of `metrics.json`, `report.html` and optionally `metrics.csv`, by filename.
        row_count: the number of `row-N/` subdirectories that belong to the new result.
    """
    with lock_path(directory / "evaluation_outputs"):
        validate_output_directory(directory, tuple(contents))
        for name, content in contents.items():
            write_output(directory / name, content, legacy_marker=_LEGACY_MARKERS[name])
        for name in _LEGACY_MARKERS.keys() - contents.keys():
            _remove_own_file(directory / name)
        for row_directory in directory.glob("row-*"):
            if (number := row_directory.name.removeprefix("row-")).isdecimal() and int(number) > row_count:
                for name in _LEGACY_MARKERS:
                    _remove_own_file(row_directory / name)
                with suppress(OSError):  # it still holds a user's files
                    row_directory.rmdir()


def _remove_own_file(path: Path) -> None:
    with suppress(UserError):
        if path.exists():
            validate_replaceable(path, _LEGACY_MARKERS[path.name])
            remove_with_provenance(path)
