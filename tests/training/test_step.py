import chex
import jax.numpy as jnp
import numpy as np
import pytest

from resmatch_jax.runtime.sharding import replicate_on_devices
from resmatch_jax.runtime.threads import choose_thread_count
from resmatch_jax.training.config import TrainingConfig
from resmatch_jax.training.loop import Task, compile_update
from resmatch_jax.training.step import create_train_state

CONFIG = TrainingConfig(optimizer="adam", clip_norm=None)
BATCH = np.random.default_rng(0).normal(size=(6, 3)).astype("f4")


def compute_distance(params, key, batch):
    value = jnp.mean(jnp.sum((params - batch) ** 2, axis=1))
    return value, {"distance": value}


def run_update(progress=0.0, **options):
    task = Task(jnp.ones(3), compute_distance, lambda step: BATCH, **options)
    state = replicate_on_devices(create_train_state(task.params, CONFIG))
    return compile_update(task, CONFIG)(state, BATCH, np.float32(progress))


@pytest.mark.parametrize(
    ("microbatch_count", "cpu_count", "thread_count"), [(3, 2, 1), (2, 2, 2), (6, 2, 2), (6, 4, 3), (6, 64, 6)]
)
def test_microbatches_give_same_update(microbatch_count, cpu_count, thread_count, monkeypatch):
    monkeypatch.setattr("resmatch_jax.runtime.threads.get_available_cpu_count", lambda: cpu_count)
    assert choose_thread_count(microbatch_count) == thread_count
    chex.assert_trees_all_close(run_update(microbatch_count=microbatch_count), run_update(), rtol=1e-5)


@pytest.mark.parametrize(("progress", "slope"), [(0.75, 0), (0.85, 5)])
def test_auxiliary_loss_is_added_in_last_fifth_of_budget(progress, slope):
    _, metrics = run_update(
        progress, auxiliary_loss=lambda params, key, batch: (5 * params.sum(), {"sum": params.sum()})
    )
    assert metrics["gradient_norm"] == pytest.approx(np.linalg.norm(2 * (1 - BATCH.mean(0)) + slope), rel=1e-5)
    assert metrics["sum"] == (3 if slope else 0)
