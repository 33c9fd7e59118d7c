"""A task that compiles quickly, and fault injection for its training."""

import dataclasses
import os
import resource
import signal
import sys

import jax
import jax.numpy as jnp
import numpy as np

from resmatch_jax.artifacts.job_directory import acquire_run_directory
from resmatch_jax.errors import UserError
from resmatch_jax.runtime.distributed import get_process_index_and_count
from resmatch_jax.runtime.sharding import get_local_batch_indices
from resmatch_jax.training.config import TrainingConfig
from resmatch_jax.training.loop import Task, fit

CONFIG = TrainingConfig(steps=60, optimizer="adam", learning_rate=0.06, checkpoint_seconds=1e-6, validations=2)
WIDTH = 64


def _compute_loss(params, key, batch):
    noise = jax.vmap(lambda row: jax.random.normal(jax.random.fold_in(key, row), (WIDTH,)))(batch["row"])
    return jnp.mean((batch["x"] @ params["matrix"] - batch["x"] - 0.1 * noise) ** 2), {}


def train_model(run, inject_fault=None, config=CONFIG):
    """Return the averaged weights. `inject_fault(step)` runs for each batch, and may return a factor for it."""

    def get_batch(step):
        factor = inject_fault(step) if inject_fault else None
        rows = get_local_batch_indices(config.batch_size)
        x = np.array([np.random.default_rng([step, row]).normal(size=WIDTH) for row in rows], np.float32)
        return {"x": x if factor is None else x * np.float32(factor), "row": np.array(rows, np.int32)}

    def compute_validation(params):
        return {"error": np.abs(params["matrix"] - np.eye(WIDTH)).mean(), "preview": params["matrix"]}

    task = Task({"matrix": np.zeros((WIDTH, WIDTH), np.float32)}, _compute_loss, get_batch, compute_validation)
    with acquire_run_directory(run, dataclasses.asdict(config)):
        return fit(task, config, run)["matrix"]


def send_signal_at_step(signal_step, number, step):
    """Signal the last host only, as when one machine of a job is preempted."""
    host, host_count = get_process_index_and_count()
    if step == signal_step and host == host_count - 1:
        os.kill(os.getpid(), number)


def inject_nan_at_step(first_step, step):
    return np.nan if step >= first_step else None


def train_until_killed_at(run, event, substring, count):
    """Send SIGKILL just before the `count`-th file operation `event` on a path that contains `substring`."""
    matches = []

    def audit_event(name, arguments):
        if name == event and substring in str(arguments[:2]):
            matches.append(name)
            if len(matches) == count:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(audit_event)
    train_model(run)


def train_with_full_disk(run, size):
    """Simulate a full disk by limiting files to `size` bytes."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
    try:
        train_model(run)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)


def collect_user_errors(directory, locked_run):
    """Return the error messages of three runs that must fail on every host."""
    messages = []
    host = get_process_index_and_count()[0]
    for attempt in (
        lambda: train_model(locked_run),
        lambda: train_model(directory / "different", None, dataclasses.replace(CONFIG, seed=host)),
        lambda: train_with_full_disk(directory / "full", 8000 if host == 0 else resource.RLIM_INFINITY),
    ):
        try:
            attempt()
        except UserError as error:
            messages.append(str(error))
    return messages
