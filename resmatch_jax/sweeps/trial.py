"""Running one trial, and the record of its status and scores."""

import math
from pathlib import Path
from typing import Any

import jax

from resmatch_jax.artifacts.job_directory import write_labels
from resmatch_jax.config import flatten_config, flatten_settings
from resmatch_jax.errors import UserError
from resmatch_jax.storage.atomic import read_json, write_json
from resmatch_jax.storage.locks import DirectoryLockedError, lock_directory
from resmatch_jax.sweeps.plan import Trial, drop_unused_minutes
from resmatch_jax.sweeps.store import SweepStore

_RECORD_FILENAME = "trial.json"

Record = dict[str, Any]


def _read_records(directory: Path) -> list[Record]:
    """Return one record for each `evaluate` section with which the trial has run, the latest first."""
    if not (directory / _RECORD_FILENAME).exists():
        return []
    latest = read_json(directory / _RECORD_FILENAME)
    return [latest, *latest.pop("other_evaluations", [])]


def _write_record(store: SweepStore, directory: Path, record: Record) -> None:
    evaluation = store.plan.evaluation
    others = [other for other in _read_records(directory) if other["evaluate"] != evaluation]
    context = {"evaluate": evaluation, "evaluation_digest": store.evaluation_digest, "other_evaluations": others}
    write_json(directory / _RECORD_FILENAME, record | context)


def read_trial_status(store: SweepStore, trial: Trial) -> Record:
    """Return a trial's `status`, with its `scores` if it is "done" or its `error` if it has "failed".

    The other values are "waiting" and "unfinished". A trial whose evaluation images have changed is unfinished.
    """
    directory = store.trial_directories[trial.index]
    for record in _read_records(directory):
        digests = {record.get("evaluation_digest"), store.evaluation_digest} - {None}
        if record["evaluate"] == store.plan.evaluation and len(digests) <= 1:
            return record
    return {"status": "unfinished" if (directory / store.plan.workflow.layout.record_name).exists() else "waiting"}


def is_trial_pending(store: SweepStore, trial: Trial) -> bool:
    """Return whether `trial` must run, or must be scored because its evaluation images were not recorded."""
    record = read_trial_status(store, trial)
    return record["status"] != "done" or store.evaluation_digest not in (None, record.get("evaluation_digest"))


def run_trial(store: SweepStore, trial: Trial) -> None:
    """Run or resume a pending trial, and record its scores or its error.

    Raises:
        DirectoryLockedError: Another job is running the trial.
    """
    workflow, directory = store.plan.workflow, store.trial_directories[trial.index]
    # The command locks `directory` itself. This lock also covers the scoring and the record.
    with lock_directory(store.directory / ".locks" / directory.name):
        if not is_trial_pending(store, trial):
            return
        try:
            if not any(record["status"] == "done" for record in _read_records(directory)):
                _run_job(store, trial)
            scores = workflow.compute_scores(directory, trial.arguments, store.plan.evaluation)
            finite = {name: value for name, value in scores.items() if value is not None and math.isfinite(value)}
            _write_record(store, directory, {"status": "done", "scores": finite})
        except DirectoryLockedError:
            raise
        except (UserError, jax.errors.JaxRuntimeError) as error:  # the latter includes running out of device memory
            _write_record(store, directory, {"status": "failed", "error": " ".join(str(error).split())[:1000]})
        finally:
            jax.clear_caches()  # the compiled programs of a long sweep would exhaust the memory


def _run_job(store: SweepStore, trial: Trial) -> None:
    workflow, directory = store.plan.workflow, store.trial_directories[trial.index]
    # A trial resumes with its stored settings, since the defaults may have changed after it started.
    field_paths = flatten_config(trial.config)
    record = workflow.layout.read_record(directory)
    stored = {name: value for name, value in flatten_settings(record) if name in field_paths}
    if not stored:
        store.write_identity(trial)
    write_labels(directory, trial.swept_settings)
    _write_record(store, directory, {"status": "unfinished"})
    workflow.run_job(directory, trial.arguments, drop_unused_minutes(trial.settings | stored))
