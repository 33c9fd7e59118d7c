"""The assignment of trials to directories. A trial is identified by its specified settings and its data's digest."""

import functools
import time
from dataclasses import dataclass
from pathlib import Path

from resmatch_jax import __version__
from resmatch_jax.artifacts.job_directory import read_labels, write_labels
from resmatch_jax.storage.atomic import read_json, write_json
from resmatch_jax.sweeps.digests import hash_files, hash_json
from resmatch_jax.sweeps.legacy import LEGACY_VERSION, LegacyTrials
from resmatch_jax.sweeps.plan import Plan, Trial

_IDENTITY_FILENAME = "identity.json"


@dataclass(frozen=True)
class SweepStore:
    """A plan and the directories of its trials.

    Attributes:
        plan: The parsed sweep file.
        directory: The sweep's output directory.
        trial_directories: The directory of each trial, by index. It may not exist yet.
        data_digests: The digest of each trial's data, or None if the data cannot be read from this machine.
        evaluation_digest: The digest of the images under `evaluate`, or None if there are none that can be read.
    """

    plan: Plan
    directory: Path
    trial_directories: list[Path]
    data_digests: list[str | None]
    evaluation_digest: str | None

    def write_identity(self, trial: Trial, version: str = __version__) -> None:
        """Record in the directory of `trial` what `open_store` finds it by, and the release that started it."""
        workflow = self.plan.workflow
        identity = {
            "settings": _get_specified_settings(self.plan, trial),
            "data_digest": self.data_digests[trial.index] or hash_files(workflow.list_data_paths(trial.arguments)),
            "version": version,
            "created": time.time(),
        }
        write_json(self.trial_directories[trial.index] / _IDENTITY_FILENAME, identity)

    def read_version(self, trial: Trial) -> str | None:
        """Return the release that started `trial`, or None if it has not started."""
        directory = self.trial_directories[trial.index]
        if (directory / _IDENTITY_FILENAME).exists():
            return read_json(directory / _IDENTITY_FILENAME)["version"]
        return LEGACY_VERSION if (directory / self.plan.workflow.layout.record_name).exists() else None


def _get_specified_settings(plan: Plan, trial: Trial) -> dict[str, object]:
    arguments = {name: value for name, value in trial.arguments.items() if value is not None}
    return {"command": plan.workflow.name} | arguments | trial.settings


def open_store(plan: Plan, directory: Path) -> SweepStore:
    """Hash the data of every trial, and find the trials that `directory` already contains.

    If a trial's data cannot be read, as after it was archived, the latest trial with its settings is selected.
    """
    hash_once, trials_directory = functools.cache(hash_files), directory / "trials"
    data_digests = [hash_once(tuple(plan.workflow.list_data_paths(trial.arguments))) for trial in plan.trials]
    identities = {
        path: read_json(path / _IDENTITY_FILENAME) if (path / _IDENTITY_FILENAME).exists() else None
        for path in sorted(trials_directory.glob("*"))
        if path.is_dir()
    }
    stored: dict[tuple[str, str | None], Path] = {}
    complete = [(path, identity) for path, identity in identities.items() if identity and identity["data_digest"]]
    for path, identity in sorted(complete, key=lambda item: item[1]["created"]):
        for data_digest in (identity["data_digest"], None):
            stored[hash_json(identity["settings"]), data_digest] = path

    is_training = plan.workflow.name == "train"
    legacy_trials = LegacyTrials(path for path, identity in identities.items() if is_training and not identity)
    trial_directories, verified_legacy_trials = [], []
    for trial, data_digest in zip(plan.trials, data_digests, strict=True):
        key = hash_json(_get_specified_settings(plan, trial)), data_digest
        match = stored.get(key)
        if not match and (match := legacy_trials.take_match(trial, data_digest is not None)) and data_digest:
            verified_legacy_trials.append(trial)
        if match and hash_json(read_labels(match)) != hash_json(trial.swept_settings):
            write_labels(match, trial.swept_settings)
        trial_directories.append(match or trials_directory / hash_json(key))

    evaluation_digest = hash_files(plan.workflow.list_data_paths(plan.evaluation)) if plan.evaluation else None
    store = SweepStore(plan, directory, trial_directories, data_digests, evaluation_digest)
    for trial in verified_legacy_trials:
        store.write_identity(trial, LEGACY_VERSION)
    return store
