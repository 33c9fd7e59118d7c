"""Writing a sweep's table and plot without replacing a user's file or the table of a more recent sweep."""

import dataclasses
import re
from pathlib import Path

from resmatch_jax.artifacts.outputs import validate_replaceable, write_output
from resmatch_jax.reporting.figures import encode_png
from resmatch_jax.reporting.table import encode_csv
from resmatch_jax.storage.atomic import read_json, write_json
from resmatch_jax.storage.locks import lock_path
from resmatch_jax.sweeps.digests import hash_json
from resmatch_jax.sweeps.plot import plot_results
from resmatch_jax.sweeps.results import SweepResult, read_results
from resmatch_jax.sweeps.store import SweepStore

_OWNER_FILENAME = ".sweep.json"
# Releases up to 0.6 wrote no provenance, and no `version` column.
_LEGACY_HEADER = re.compile(rb"trial,status,(?!.*,version,).*,run,error")


def _hash_plan(store: SweepStore) -> str:
    return hash_json([[directory.name for directory in store.trial_directories], store.plan.evaluation])


def write_results(store: SweepStore, take_ownership: bool = False) -> SweepResult:
    """Write the table and the plot from the current records of the trials.

    Args:
        store: The sweep.
        take_ownership: Whether this sweep becomes the owner of `results.csv` and `results.png`. Another sweep that is
            still running in the directory then writes its table and plot under other names.

    Returns:
        The table.
    """
    owner_path, digest = store.directory / _OWNER_FILENAME, _hash_plan(store)
    with lock_path(owner_path):  # trials that end at the same time write in turn, so the last table is current
        result = read_results(store)
        if not take_ownership and read_json(owner_path)["plan"] != digest:
            result = dataclasses.replace(result, table_name=f"results-{digest}.csv")
        table_path = store.directory / result.table_name
        plot_path = table_path.with_suffix(".png")
        table_marker, plot_marker = _get_legacy_markers(table_path)
        validate_replaceable(table_path, table_marker)
        figure = plot_results(result, list(store.plan.trials[0].swept_settings))
        write_output(plot_path, encode_png(figure), legacy_marker=plot_marker)
        write_output(table_path, encode_csv(result.rows), legacy_marker=table_marker)
        if take_ownership:
            write_json(owner_path, {"plan": digest})
    return result


def _get_legacy_markers(table_path: Path) -> tuple[bytes | None, bytes | None]:
    is_legacy = table_path.exists() and _LEGACY_HEADER.match(table_path.read_bytes())
    return (b"trial,status,", b"Matplotlib") if is_legacy else (None, None)
