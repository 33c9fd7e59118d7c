"""The launch scripts, with fakes for the programs that they call."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the launchers need a recent bash")

LAUNCH = Path(__file__).parents[1] / "launch"
ARRAY = {"JOB_ID": "7", "TASK_ID": "3", "TASK_MIN": "1", "TASK_MAX": "4", "TASK_COUNT": "4"}


@pytest.fixture
def run_launcher(tmp_path):
    def run_launcher(script, words, programs, environment=()):
        """Return the exit status and the arguments of each call. `programs` maps names to shell commands."""
        calls = tmp_path / "calls"
        calls.write_text("")
        for name, action in programs.items():
            record = f"{{ printf '%s\\t' {name} \"$@\"; printf '\\0'; }} >>{shlex.quote(str(calls))}"
            (tmp_path / name).write_text(f"#!/bin/bash\n{record}\n{action}\n")
            (tmp_path / name).chmod(0o755)
        path = {"PATH": f"{tmp_path}:{os.defpath}"}
        status = subprocess.run(["bash", LAUNCH / script, *words], env=path | dict(environment)).returncode
        return status, [call.split("\t")[:-1] for call in calls.read_text().split("\0")[:-1]]

    return run_launcher


def run_slurm_task(run_launcher, words, status=0, **changes):
    array = {f"SLURM_ARRAY_{name}": value for name, value in (ARRAY | changes).items()}
    environment = {"SLURM_JOB_ID": "9", "SLURM_CPUS_PER_TASK": "8", **array}
    return run_launcher("slurm.sbatch", words, {"srun": f"exit {status}", "scontrol": ""}, environment)


def test_array_task_selects_its_shard_or_trial(run_launcher):
    assert run_slurm_task(run_launcher, ["predict", "my cells"]) == (
        0,
        [["srun", "--cpus-per-task=8", "resmatch", "predict", "my cells", "--shard", "2", "4"]],
    )
    assert run_slurm_task(run_launcher, ["sweep", "file"])[1][0][-2:] == ["--index", "3"]
    assert run_slurm_task(run_launcher, ["predict", "cells"], TASK_MAX="9") == (2, []), "gaps would skip files"


def test_only_terminated_task_is_requeued(run_launcher):
    assert run_slurm_task(run_launcher, ["predict"], status=143)[1][1:] == [["scontrol", "requeue", "7_3"]]
    assert run_slurm_task(run_launcher, ["predict"], status=2)[1][1:] == []


def test_tpu_arguments_are_quoted(run_launcher):
    words = ["train", "--data", "my cells; $(echo x) 'é'"]
    programs = {"gcloud": "", "python3": 'touch "$7/resmatch_jax-0-py3-none-any.whl"'}
    status, calls = run_launcher("tpu.sh", ["pod", "zone", *words], programs)
    assert status == 0 and all("--worker=all" in call for call in calls if call[0] == "gcloud")
    arguments = calls[-1][-1].removeprefix("--command=RESMATCH_DISTRIBUTED=1 resmatch-env/bin/resmatch ")
    assert subprocess.check_output(["bash", "-c", f"printf '%s\\n' {arguments}"]).decode().splitlines() == words
