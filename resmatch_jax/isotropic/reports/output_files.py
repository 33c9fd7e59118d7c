"""The shared rule for outputs, applied to the files of one `psf` or `isotropic` job."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from resmatch_jax.artifacts.outputs import validate_replaceable
from resmatch_jax.artifacts.provenance import (
    is_own_provenance,
    read_output_provenance,
    sign_provenance,
    write_with_provenance,
)

_LEGACY_SUMMARY_MARKER = b'"fwhm_axial_um":'


class OutputFiles:
    """The files of a job that holds the lock on its directory, and whose settings match the directory's record.

    Args:
        directory: the output directory.
        filenames: the files that the job writes. The last is the JSON summary.
        record: the job's settings, which become the provenance of every file.
    """

    def __init__(self, directory: Path, filenames: Sequence[str], record: Mapping[str, Any]) -> None:
        self.directory = directory
        self.provenance = sign_provenance(record)
        self._paths = [directory / name for name in filenames]

    def is_complete(self) -> bool:
        """Return whether every file exists, and this package wrote the images."""
        images = [path for path in self._paths if path.suffix == ".tif"]
        return all(path.exists() for path in self._paths) and all(
            is_own_provenance(read_output_provenance(path)) for path in images
        )

    def validate_replaceable(self) -> None:
        """Raise `UserError` if the job would replace a file that a user has written or edited."""
        # Version 0.6 signed none of the files of a job.
        has_signed_file = any("software" in read_output_provenance(path) for path in self._paths if path.exists())
        summary_path = self._paths[-1]
        if not has_signed_file and summary_path.exists() and _LEGACY_SUMMARY_MARKER in summary_path.read_bytes():
            return
        for path in self._paths:
            validate_replaceable(path)

    def write_file(self, filename: str, content: bytes) -> None:
        """Write a report, figure or JSON file atomically, with the job's provenance."""
        write_with_provenance(self.directory / filename, content, self.provenance)
