"""`resmatch sweep`: runs trials in this process, on Slurm, or one at a time for another scheduler."""

import dataclasses
import functools
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from resmatch_jax.errors import UserError
from resmatch_jax.runtime.distributed import get_process_index_and_count
from resmatch_jax.storage.locks import DirectoryLockedError
from resmatch_jax.storage.paths import PathLike, as_path, get_absolute_path
from resmatch_jax.sweeps.outputs import write_results
from resmatch_jax.sweeps.plan import Trial, read_plan
from resmatch_jax.sweeps.results import SweepResult
from resmatch_jax.sweeps.slurm import submit_job_array
from resmatch_jax.sweeps.store import SweepStore, open_store
from resmatch_jax.sweeps.trial import is_trial_pending, run_trial

logger = logging.getLogger(__name__)


class FailedTrialsError(UserError):
    """Some trials failed. The `result` attribute is the table, with the scores of the other trials."""

    def __init__(self, result: SweepResult, errors: Mapping[int, str]) -> None:
        lines = [f"trial {index}: {error}" for index, error in errors.items()]
        super().__init__("\n  ".join([f"{len(lines)} of the trials failed. The same command retries them.", *lines]))
        self.result = result


def sweep(
    file: PathLike | Mapping[str, Any],
    out: PathLike,
    *,
    index: int | None = None,
    slurm: bool = False,
    collect_only: bool = False,
    **overrides: Any,
) -> SweepResult:
    """Run the unfinished trials of a grid or random search, and write `results.csv` and `results.png`.

    Args:
        file: A sweep file in YAML, or its content as a mapping.
        out: The output directory. Finished trials with the same settings and data are reused.
        index: Run only this trial, counted from 0.
        slurm: Submit the trials as a Slurm job array and return. Each updates the table when it ends.
        collect_only: Run no trial, and only write the table and the plot.
        **overrides: Values that replace those in the file's `train` or `isotropic` section.

    Returns:
        The table, with one row per trial in `.rows`, the best first.

    Raises:
        UserError: The sweep is invalid, or trials failed. In the second case the other trials have run.
    """
    plan = read_plan(file, overrides)
    if index is not None and not 0 <= index < len(plan.trials):
        raise UserError(f"--index is {index}, and the sweep has {len(plan.trials)} trials. Count them from 0.")
    store = open_store(plan, as_path(get_absolute_path(out)))
    result = write_results(store, take_ownership=True)
    selected = plan.trials if index is None else [plan.trials[index]]
    pending = [trial for trial in selected if not collect_only and is_trial_pending(store, trial)]
    if not pending:
        return result
    if slurm:
        tasks = [functools.partial(_run_trials, store, [trial]) for trial in pending]
        return dataclasses.replace(result, job_ids=submit_job_array(tasks, plan.slurm, store.directory / "slurm"))
    return _run_trials(store, pending)


def _run_trials(store: SweepStore, trials: Sequence[Trial]) -> SweepResult:
    if get_process_index_and_count()[1] > 1:
        raise UserError("A trial runs on one host. Do not connect the hosts, and pass a different --index on each.")
    for trial in trials:
        logger.info("Trial %d of 0 to %d: %s", trial.index, len(store.plan.trials) - 1, trial.swept_settings)
        with suppress(DirectoryLockedError):  # reported below, unless the other job has finished by then
            run_trial(store, trial)
        result = write_results(store)
    rows = {row["trial"]: row for row in result.rows}
    errors = {
        trial.index: rows[trial.index]["error"] or "another job is running it. Wait until that job ends."
        for trial in trials
        if rows[trial.index]["status"] != "done"
    }
    if errors:
        raise FailedTrialsError(result, errors)
    return result
