"""The ranked table of a sweep's trials."""

from dataclasses import dataclass
from typing import Any

from resmatch_jax.config import flatten_config
from resmatch_jax.sweeps.digests import hash_json
from resmatch_jax.sweeps.plan import Trial
from resmatch_jax.sweeps.store import SweepStore
from resmatch_jax.sweeps.trial import read_trial_status

Row = dict[str, Any]

_LEADING_SCORES = ("interpolation_psnr", "spread", "crps")


@dataclass(frozen=True)
class SweepResult:
    """The state of a sweep.

    Attributes:
        rows: One row per trial, the best first. If the trials were validated on different data, their scores are not
            comparable: the rows then have a `group` number, and are ranked within each group.
        score_name: The column by which the rows are ranked.
        table_name: The name of the CSV file in the output directory. The plot has the same stem.
        job_ids: The Slurm jobs that were submitted.
    """

    rows: list[Row]
    score_name: str
    table_name: str = "results.csv"
    job_ids: tuple[str, ...] = ()

    def filter_by_status(self, status: str) -> list[Row]:
        """Return the rows whose status is "done", "failed", "unfinished" or "waiting", as specified."""
        return [row for row in self.rows if row["status"] == status]

    def get_best_row(self) -> Row | None:
        """Return the best row, or None if no trial has a score or the scores are not comparable."""
        first = self.rows[0]
        return None if first[self.score_name] is None or "group" in first else first


def read_results(store: SweepStore) -> SweepResult:
    """Build the table from the current records of the trials."""
    plan = store.plan
    score_name, sign = ("psnr", 1) if plan.evaluation else plan.workflow.validation_score
    records = [read_trial_status(store, trial) for trial in plan.trials]
    names = dict.fromkeys(name for record in records for name in record.get("scores", {}))
    score_names = [score_name, *(name for name in _LEADING_SCORES if name in names), *names]
    rows, group_numbers = [], dict[str, int]()
    for trial, record in zip(plan.trials, records, strict=True):
        scores, version, group = record.get("scores", {}), store.read_version(trial), None
        if score_name in scores:
            group = group_numbers.setdefault(_hash_validation_data(store, trial, version), len(group_numbers) + 1)
        rows.append(
            {"trial": trial.index, "status": record["status"], **trial.swept_settings, "group": group}
            | {name: scores.get(name) for name in score_names}
            | {"version": version, "run": f"trials/{store.trial_directories[trial.index].name}"}
            | {"error": record.get("error")}
        )
    rows.sort(key=lambda row: (row["group"] is None, row["group"], -sign * (row[score_name] or 0)))
    if len(group_numbers) <= 1:
        rows = [{name: value for name, value in row.items() if name != "group"} for row in rows]
    return SweepResult(rows, score_name)


def _hash_validation_data(store: SweepStore, trial: Trial, version: str | None) -> str:
    """Return equal digests for trials whose scores are computed on the same images."""
    if store.plan.evaluation:
        return ""
    prefixes = store.plan.workflow.validation_settings
    settings = {name: value for name, value in flatten_config(trial.config).items() if name.startswith(prefixes)}
    return hash_json([version, settings, trial.arguments | {"config": None, "init": None}])
