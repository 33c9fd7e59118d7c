"""Real processes are interrupted or killed, and resume to the weights of an uninterrupted run."""

import dataclasses
import shutil
import signal
from functools import partial

import numpy as np
import pytest

from resmatch_jax.errors import UserError
from resmatch_jax.storage.locks import lock_directory
from resmatch_jax.training.logs import read_log
from tests.processes import run_in_process, run_on_hosts
from tests.training import toy

STEPS = toy.CONFIG.steps


def list_saved_steps(directory):
    return sorted(int(path.name) for path in (directory / "checkpoints").iterdir() if path.name.isdigit())


def list_logged_steps(directory):
    return [record["step"] for record in read_log(directory) if "loss" in record]


@pytest.fixture(scope="module")
def reference_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("reference_run")
    status, weights = run_in_process(toy.train_model, directory)
    assert status == 0
    assert np.diag(weights).mean() > 0.8, "the model learns the identity"
    return directory, weights


def test_sigterm_and_sigint_save_current_step(tmp_path, reference_run):
    for step, number in ((3, signal.SIGTERM), (10, signal.SIGINT)):
        status, message = run_in_process(toy.train_model, tmp_path, partial(toy.send_signal_at_step, step, number))
        assert status == 128 + number
        assert f"saved at step {list_saved_steps(tmp_path)[-1]}." in message
        assert list_logged_steps(tmp_path)[-1] == list_saved_steps(tmp_path)[-1] < STEPS
    np.testing.assert_array_equal(run_in_process(toy.train_model, tmp_path).value, reference_run[1])


def test_run_resumes_after_sigkill_during_any_write(tmp_path, reference_run):
    kill_points = [
        ("os.rename", "run.json", 1),
        ("os.rename", "orbax-checkpoint-tmp", 4),  # the second checkpoint is written, but not yet committed
        ("os.rename", "log.jsonl", 2),
        ("os.remove", "_METADATA", 2),  # an old checkpoint is half deleted
    ]
    for kill_point in kill_points:
        assert run_in_process(toy.train_until_killed_at, tmp_path, *kill_point).status == -signal.SIGKILL, kill_point
    kill_between_saves = partial(toy.send_signal_at_step, STEPS - 1, signal.SIGKILL)
    assert run_in_process(toy.train_model, tmp_path, kill_between_saves).status == -signal.SIGKILL

    # A run that restarted would request batch 0 and be killed.
    np.testing.assert_array_equal(
        run_in_process(toy.train_model, tmp_path, partial(toy.send_signal_at_step, 0, signal.SIGKILL)).value,
        reference_run[1],
    )
    assert list_logged_steps(tmp_path) == sorted(set(list_logged_steps(tmp_path)))
    assert not [*tmp_path.rglob("*.part"), *tmp_path.rglob("*-tmp*")]


def test_full_disk_is_reported_and_preserves_last_checkpoint(tmp_path, reference_run):
    run_in_process(toy.train_model, tmp_path, partial(toy.send_signal_at_step, 3, signal.SIGTERM))
    before = list_saved_steps(tmp_path)
    for size, remedy in ((8000, "previous checkpoint is intact"), (100, "cannot be written")):
        status, message = run_in_process(toy.train_with_full_disk, tmp_path, size)
        assert (status, list_saved_steps(tmp_path)) == (2, before)
        assert remedy in message and str(tmp_path) in message
    np.testing.assert_array_equal(run_in_process(toy.train_model, tmp_path).value, reference_run[1])


def test_run_resumes_on_other_device_and_host_counts(tmp_path, reference_run):
    stopped = run_on_hosts(
        toy.train_model, tmp_path, partial(toy.send_signal_at_step, 3, signal.SIGTERM), device_count=2
    )
    assert [host.status for host in stopped] == [143, 143], "a signal to one host stops both"
    assert len(list((tmp_path / "tensorboard").iterdir())) == 1, "one host logs"
    assert (
        run_in_process(
            toy.train_model, tmp_path, partial(toy.send_signal_at_step, 10, signal.SIGTERM), device_count=4
        ).status
        == 143
    )
    assert (
        run_in_process(toy.train_model, tmp_path, partial(toy.send_signal_at_step, STEPS - 1, signal.SIGKILL)).status
        == -signal.SIGKILL
    )
    assert list_saved_steps(tmp_path)[-1] < STEPS
    for host in run_on_hosts(toy.train_model, tmp_path, device_count=2):
        np.testing.assert_allclose(host.value, reference_run[1], atol=1e-5)
    # Adam would hide a gradient that is too large by the number of devices.
    assert read_log(tmp_path)[0]["gradient_norm"] == pytest.approx(
        read_log(reference_run[0])[0]["gradient_norm"], rel=1e-5
    )


def test_user_error_is_raised_on_every_host(tmp_path):
    with lock_directory(tmp_path / "locked"):
        hosts = run_on_hosts(toy.collect_user_errors, tmp_path, tmp_path / "locked")
    for _, (locked, different, full) in hosts:
        assert "another job" in locked
        assert "the hosts differ" in different
        assert "could not be saved" in full


def test_changed_setting_is_rejected_and_larger_budget_extends_run(tmp_path, reference_run):
    directory = shutil.copytree(reference_run[0], tmp_path / "run")
    with pytest.raises(UserError, match=r"learning_rate was 0\.06 and is now 0\.5"):
        toy.train_model(directory, None, dataclasses.replace(toy.CONFIG, learning_rate=0.5))
    toy.train_model(directory, None, dataclasses.replace(toy.CONFIG, steps=STEPS + 1))
    assert list_logged_steps(directory)[-2:] == [STEPS, STEPS + 1]


def test_non_finite_loss_stops_run_and_saves_finite_weights(tmp_path):
    with pytest.raises(UserError, match="loss is not finite"):
        toy.train_model(tmp_path, partial(toy.inject_nan_at_step, 10))
    last_step = list_saved_steps(tmp_path)[-1]
    assert 0 < last_step <= 10
    assert np.isfinite(toy.train_model(tmp_path, None, dataclasses.replace(toy.CONFIG, steps=last_step))).all()
