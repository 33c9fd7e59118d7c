import jax
import jax.numpy as jnp
import numpy as np

from resmatch_jax.training.config import TrainingConfig
from resmatch_jax.training.loop import Task, compile_update, fit
from resmatch_jax.training.step import create_train_state

CONFIG = TrainingConfig(steps=100, optimizer="adam", learning_rate=0.2, warmup_steps=0, weight_decay=0.01, ema=0)
BATCH = np.ones((8, 1), np.float32)


def create_frozen_task(**hooks):
    def compute_loss(params, key, batch):
        return jnp.mean((params["trained"] - batch * params["frozen"]) ** 2), {}

    params = {"trained": np.zeros(3, np.float32), "frozen": np.array([1.25, -0.75, 0.625], np.float32)}
    return Task(params, compute_loss, lambda step: BATCH, **hooks).freeze_parameters(["frozen"])


def test_frozen_parameters_reach_every_hook_unchanged(tmp_path):
    received = []
    task = create_frozen_task(validate=lambda params: received.append(params) or {}, export=received.append)
    params = fit(task, CONFIG, tmp_path)
    np.testing.assert_allclose(params["trained"], [1.25, -0.75, 0.625], atol=0.05)
    assert {tuple(tree["frozen"]) for tree in [*received, params]} == {(1.25, -0.75, 0.625)}
    np.testing.assert_array_equal(received[-1]["trained"], params["trained"])


def test_frozen_parameters_are_arguments_of_compiled_step():
    task = create_frozen_task()
    state = jax.eval_shape(lambda: create_train_state(task.params, CONFIG, task.frozen_params))
    assert "1.25" not in compile_update(task, CONFIG).lower(state, BATCH, np.float32(0)).as_text()
