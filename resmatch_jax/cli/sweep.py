"""The `sweep` command."""

import logging
import os
from argparse import ArgumentParser
from typing import Any

import resmatch_jax
from resmatch_jax.cli.command import Command, add_out_argument


def _add_sweep_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a YAML file with train: or isotropic:, and grid: or random:")
    add_out_argument(parser, "the directory for the trials, the table and the plot; the same command resumes it")
    parser.add_argument("--index", type=int, metavar="K", help="run only trial K (from 0), as a task of a job array")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--slurm", action="store_true", help="submit the trials as a Slurm job array, and return")
    mode.add_argument("--collect", dest="collect_only", action="store_true", help="run no trial; write the table")
    paths = parser.add_argument_group("paths that override the file's")
    paths.add_argument("--input", nargs="+", metavar="DIR", help="the degraded images")
    paths.add_argument("--target", nargs="+", metavar="DIR", help="the high-resolution images")
    paths.add_argument("--data", metavar="SOURCE", help="a directory with target/ and optionally input/")
    paths.add_argument("--init", metavar="MODEL", help="the model from which training starts")
    paths.add_argument("--config", metavar="NAME|FILE", help="a preset or a YAML file")
    paths.add_argument("--stack", metavar="STACK", help="the z stack of an isotropic sweep")
    paths.add_argument("--psf", metavar="FILE", help="its measured PSF")


def _run_sweep(**arguments: Any) -> None:
    logging.getLogger("resmatch_jax.sweeps").setLevel(logging.INFO)
    result, out = resmatch_jax.sweep(**arguments), arguments["out"]
    if result.job_ids:
        job_id = result.job_ids[0].partition("_")[0]
        print(f"Queued {len(result.job_ids)} trials as Slurm job {job_id}. Logs go to {os.path.join(out, 'slurm')}.")
    done_count = len(result.filter_by_status("done"))
    print(f"{done_count} of {len(result.rows)} trials are done. See {result.table_name} and its plot in {out}.")
    if best := result.get_best_row():
        directory = os.path.join(out, best["run"])
        print(f"The best is trial {best['trial']}, with {result.score_name} {best[result.score_name]:.2f}: {directory}")
    elif "group" in result.rows[0]:
        print("The trials were validated on different data, and are ranked by group. Add 'evaluate:' to rank them all.")
    if len(versions := {row["version"] for row in result.rows} - {None}) > 1:
        print(f"The trials use the defaults of different releases: {', '.join(sorted(versions))}.")


COMMANDS = [
    Command(
        "sweep",
        "Run a grid or random search over the settings of train or isotropic.",
        _add_sweep_arguments,
        _run_sweep,
        accepts_overrides=True,
        reuses_memory=True,
    )
]
