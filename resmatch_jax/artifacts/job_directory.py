"""Directories of resumable jobs: one job at a time, and only with the settings that the job was started with."""

import hashlib
import json
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from resmatch_jax.config import flatten_settings
from resmatch_jax.errors import UserError
from resmatch_jax.runtime.distributed import all_gather_strings, is_main_process, synchronize_errors
from resmatch_jax.storage.atomic import read_json, remove_partial_files, write_json
from resmatch_jax.storage.locks import lock_directory
from resmatch_jax.storage.paths import PathLike, as_path

Migration = Callable[[dict[str, Any]], Mapping[str, Any]]

_LABELS_FILENAME = "labels.json"


@dataclass(frozen=True)
class JobLayout:
    """The files of one kind of job, relative to its directory.

    Attributes:
        record_name: The JSON file that stores the job's settings.
        state_name: The directory of checkpoints or cached stages from which the job resumes.
        output_names: The files and directories that the job replaces.
        mutable_settings: Names, without their section, of the settings that may change when the job resumes.
    """

    record_name: str
    state_name: str
    output_names: Collection[str]
    mutable_settings: Collection[str] = ()

    def has_state(self, directory: Path) -> bool:
        """Return whether `directory` contains state from which a job can resume."""
        return any((directory / self.state_name).glob("*"))

    def read_record(self, directory: Path) -> dict[str, Any]:
        """Return the settings stored in `directory`, or an empty dictionary if there is no record."""
        path = directory / self.record_name
        record = read_json(path) if path.exists() else {}
        return record if isinstance(record, dict) else {}


RUN_LAYOUT = JobLayout(
    record_name="run.json",
    state_name="checkpoints",
    output_names=("model.json", "weights.npz"),
    mutable_settings=("steps", "minutes", "checkpoint_seconds", "validations"),
)


@contextmanager
def acquire_directory(
    directory: Path,
    layout: JobLayout,
    settings: Mapping[str, Any],
    migrate: Migration | None = None,
    defaults: Mapping[str, Any] | None = None,
) -> Iterator[None]:
    """Lock a local or bucket directory, compare `settings` with its record, and store them as the new record.

    A setting that the migrated record lacks is compared with its value in `defaults`. If `defaults` lacks it too, the
    job predates the setting and any value is accepted.

    Args:
        directory: The job's directory. It is created if necessary.
        layout: The names of the job's files.
        settings: Nested dataclasses, mappings and JSON values that determine the job's result.
        migrate: Converts a record that an earlier release stored to the current format.
        defaults: Nested or dotted values of the settings that a record may lack.

    Raises:
        UserError: Another job holds the lock, or the directory contains state or outputs of different settings.
    """
    with lock_directory(directory):
        record = layout.read_record(directory)
        existing = [name for name in layout.output_names if (directory / name).exists()]
        existing += [layout.state_name] if layout.has_state(directory) else []
        if existing and not record:
            raise UserError(
                f"{directory}: contains {', '.join(existing)}, not written by this command. "
                "Specify another --out, or move those files."
            )
        if existing:
            stored = _flatten_as_json(defaults or {}) | _flatten_as_json(migrate(record) if migrate else record)
            if changes := _describe_changes(stored, _flatten_as_json(settings), layout.mutable_settings):
                raise UserError(
                    f"{directory}: the stored job differed in {', '.join(changes)} ({'; '.join(changes.values())}). "
                    f"Repeat its settings and data to resume it, specify another --out, or delete "
                    f"{', '.join(existing)} from the directory."
                )
        write_json(directory / layout.record_name, _convert_to_json(settings))
        remove_partial_files(directory)
        yield


def _convert_to_json(settings: Mapping[str, Any]) -> dict[str, Any]:
    return json.loads(msgspec.json.encode(settings))


def _flatten_as_json(settings: Mapping[str, Any]) -> dict[str, Any]:
    return dict(flatten_settings(_convert_to_json(settings)))


def _describe_changes(
    stored: Mapping[str, Any], current: Mapping[str, Any], mutable_settings: Collection[str]
) -> dict[str, str]:
    return {
        name: f"{name} was {stored[name]} and is now {value}"
        for name, value in current.items()
        if stored.get(name, value) != value and name.rpartition(".")[2] not in mutable_settings
    }


@contextmanager
def acquire_run_directory(
    run: PathLike, settings: Mapping[str, Any], /, *, migrate: Migration | None = None, **defaults: Any
) -> Iterator[None]:
    """Apply `acquire_directory` to a training run. Call it on every host: only the main process accesses `run`.

    Args:
        run: The run directory.
        settings: The run's settings and a digest of its data. They must be equal on all hosts.
        migrate: Converts a `run.json` of an earlier release to the current format.
        **defaults: Values of the settings that `run.json` may lack. A section is a mapping or a dataclass.
    """
    directory = as_path(run)
    if len(set(all_gather_strings(hashlib.sha256(msgspec.json.encode(settings)).hexdigest() + directory.name))) > 1:
        raise UserError(
            f"{directory}: the hosts differ in their settings or data. Use the same command and files on every host."
        )
    with ExitStack() as stack:
        with synchronize_errors():
            if is_main_process():
                if (directory / "model.json").exists() and not read_run_settings(directory):
                    raise UserError(
                        f"{directory}: holds a model and no checkpoint, so training would replace the model. "
                        "Specify another --out."
                    )
                stack.enter_context(acquire_directory(directory, RUN_LAYOUT, settings, migrate, defaults))
        yield


def read_run_settings(run: PathLike) -> dict[str, Any]:
    """Return the stored settings of a run that has a checkpoint, and otherwise an empty dictionary."""
    directory = as_path(run)
    return RUN_LAYOUT.read_record(directory) if RUN_LAYOUT.has_state(directory) else {}


def write_labels(directory: Path, labels: Mapping[str, Any]) -> None:
    """Store the names and JSON values by which reports refer to the job in `directory`."""
    write_json(directory / _LABELS_FILENAME, labels)


def read_labels(directory: Path) -> dict[str, Any]:
    """Return what `write_labels` stored, or an empty dictionary."""
    with suppress(FileNotFoundError):
        return read_json(directory / _LABELS_FILENAME)
    with suppress(FileNotFoundError):  # releases up to 0.6 stored the labels in this file
        return read_json(directory / "trial.json").get("varied", {})
    return {}
