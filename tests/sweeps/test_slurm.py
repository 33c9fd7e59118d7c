import os
import shlex
import signal

import pytest

import resmatch_jax
from resmatch_jax.runtime.signals import install_signal_handler
from resmatch_jax.sweeps import slurm


def test_sbatch_receives_one_array_with_quoted_arguments(tmp_path, monkeypatch, fake_training):
    for name in ("sbatch", "srun"):
        (tmp_path / name).write_text('#!/bin/sh\ncp "$1" "$0.received" && echo Submitted batch job 7\n')
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    content = {
        "grid": {"target": ["a", "b", "c"]},
        "slurm": {"gpus": 2, "partition": "a; b", "options": ["--comment=$(x) y", "--exclusive"]},
    }
    out = tmp_path / "it's $HOME; sweep"
    assert resmatch_jax.sweep(content, out, slurm=True).job_ids == ("7_0", "7_1", "7_2")
    words = shlex.split((tmp_path / "sbatch.received").read_text())
    assert {"--array=0-2%3", "--gres=gpu:2", "--partition=a; b", "--exclusive", "--comment=$(x) y"} <= set(words)
    assert "--requeue" in words and words[-1] == str(out / "slurm")


def test_warning_signal_stops_task_before_requeue():
    events = []

    def run_task():
        try:
            signal.raise_signal(signal.SIGUSR2)
        finally:
            events.append("stopped")

    with install_signal_handler([signal.SIGUSR2], lambda _: events.append("requeued")), pytest.raises(SystemExit):
        slurm._RequeueingRunner()(run_task)
    assert events == ["stopped", "requeued"]
