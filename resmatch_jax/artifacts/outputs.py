"""The rule for every command's outputs.

1. An output whose provenance matches is current, and is skipped.
2. A file is replaced or removed only if its provenance shows that this package wrote it.
3. Jobs write a group of outputs under a lock, so concurrent jobs can share a directory.
4. Outputs of the group that describe another input or model are removed along with the replaced ones.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from resmatch_jax.artifacts.provenance import (
    Provenance,
    is_own_provenance,
    read_output_provenance,
    remove_with_provenance,
    sign_provenance,
    write_with_provenance,
)
from resmatch_jax.data.writers import normalize_provenance
from resmatch_jax.errors import UserError
from resmatch_jax.storage.atomic import wrap_write_errors
from resmatch_jax.storage.locks import lock_path
from resmatch_jax.storage.paths import PathLike, as_path, get_canonical_path

# Version 0.6 did not record this key, and its outputs remain current without it.
_OPTIONAL_KEY = "metadata"


class OutputPlan(NamedTuple):
    """The work that remains for an `OutputGroup`.

    Attributes:
        pending: the outputs to write.
        current: the outputs to skip.
        stale: the related files to remove.
    """

    pending: list[Path]
    current: list[Path]
    stale: list[Path]


@dataclass(frozen=True)
class OutputGroup:
    """Files that are produced together, such as the mean, standard deviation and samples of one image.

    Attributes:
        prefix: the directory and the stem that the files share. Jobs with equal prefixes exclude each other.
        outputs: the requested files, each with the provenance values that determine its content.
        related: files that other options would produce, each with the values that it must have to be consistent with
            `outputs`. Those that this package did not write are ignored.
        disposable: the related files, such as previews, that are removed when stale even without `overwrite`.
        input_paths: the canonical paths of the command's inputs, which are never replaced or removed.
        overwrite: whether this package's outputs may be replaced or removed if their provenance differs.
    """

    prefix: Path
    outputs: Mapping[Path, Provenance]
    related: Mapping[Path, Provenance] = field(default_factory=dict)
    disposable: Collection[Path] = ()
    input_paths: Collection[str] = ()
    overwrite: bool = False

    def create_plan(self) -> OutputPlan:
        """Inspect the existing files, without locking. Raises `UserError` if one may not be replaced."""
        plan = OutputPlan([], [], [])
        for path, provenance in self.outputs.items():
            is_current = is_output_current(path, provenance, self.input_paths, self.overwrite)
            (plan.current if is_current else plan.pending).append(path)
        if not plan.pending and not self.overwrite:
            return plan
        for path, provenance in self.related.items():
            if path in self.outputs or not path.exists() or get_canonical_path(path) in self.input_paths:
                continue
            is_own = is_own_provenance(read_output_provenance(path))
            if is_own and not is_output_current(path, provenance, (), self.overwrite or path in self.disposable):
                plan.stale.append(path)
        return plan

    @contextmanager
    def acquire_plan(self) -> Iterator[OutputPlan]:
        """Lock the group, waiting for any other job, and yield the plan whose pending outputs the caller then writes.

        The stale files are removed when the context exits without an error.
        """
        with lock_path(self.prefix.with_name(f"{self.prefix.name}_outputs")):
            plan = self.create_plan()
            yield plan
            for path in plan.stale:
                # The caller may have regenerated a related file.
                if _find_changed_keys(read_output_provenance(path), self.related[path]):
                    with wrap_write_errors(path):
                        remove_with_provenance(path)


def is_output_current(path: Path, provenance: Provenance, input_paths: Collection[str], overwrite: bool) -> bool:
    """Decide whether one output can be skipped.

    Args:
        path: the output.
        provenance: the values that determine its content. A value of None matches a key that was not recorded.
        input_paths: the canonical paths of the command's inputs.
        overwrite: whether an output of this package may be replaced if its provenance differs.

    Returns:
        True if the file has this provenance, and False if it may be written.

    Raises:
        UserError: if the file exists and may not be replaced.
    """
    if not path.exists():
        return False
    if get_canonical_path(path) in input_paths:
        raise UserError(f"{path} is an input, and a result would replace it. Pass another --out.")
    recorded = read_output_provenance(path)
    changed_keys = _find_changed_keys(recorded, provenance)
    if recorded and not changed_keys:
        return True
    if not is_own_provenance(recorded):
        raise UserError(
            f"{path} already exists, and is not a result of resmatch, or has been modified since. "
            "Move or delete it, or pass another --out."
        )
    if not overwrite:
        raise UserError(
            f"{path} already exists, and was made with another {', '.join(changed_keys)}. "
            "Pass another --out, or --overwrite to replace it."
        )
    return False


def validate_replaceable(path: PathLike, legacy_marker: bytes | None = None) -> None:
    """Raise `UserError` if `write_output` would. Call it before the work that produces the content.

    Args:
        path: the output.
        legacy_marker: bytes that identify a file at `path` that version 0.6 wrote without provenance.
    """
    target = as_path(path)
    if not (legacy_marker and target.exists() and not target.is_dir() and legacy_marker in target.read_bytes()):
        is_output_current(target, sign_provenance({}), (), overwrite=True)


def write_output(
    path: PathLike, content: bytes, provenance: Provenance | None = None, *, legacy_marker: bytes | None = None
) -> None:
    """Write a report, table, JSON file or figure atomically. It replaces only an earlier output of this package.

    Args:
        path: the output.
        content: its bytes.
        provenance: JSON values that describe how it was produced.
        legacy_marker: bytes that identify a file at `path` that version 0.6 wrote without provenance.

    Raises:
        UserError: if `path` is a user's file, or cannot be written.
    """
    target = as_path(path)
    with lock_path(target):
        validate_replaceable(target, legacy_marker)
        write_with_provenance(target, content, sign_provenance(provenance or {}))


def _find_changed_keys(recorded: Provenance, expected: Provenance) -> list[str]:
    return [
        key
        for key, value in normalize_provenance(expected).items()
        if recorded.get(key, value if key == _OPTIONAL_KEY else None) != value
    ]
