"""A training step on 128² targets, including the input pipeline and the simulation, unlike PyTorch's time."""

from contextlib import closing

import jax
import numpy as np

from benchmarks.arithmetic import count_flops
from benchmarks.common import measure_min_seconds
from resmatch_jax import Model
from resmatch_jax.optics.phantoms import generate_phantom_2d
from resmatch_jax.runtime.sharding import replicate_on_devices, shard_batch
from resmatch_jax.superres.fitting.task import make_task
from resmatch_jax.superres.train import load_training_data, resolve_config
from resmatch_jax.training.loop import compile_update, create_batch_iterator
from resmatch_jax.training.step import create_train_state, make_gradient_function


class TrainingStep:
    def __init__(self, preset: str, model: Model, batch_size: int) -> None:
        config = resolve_config(preset, {"batch_size": batch_size, "patch": 64}, None)
        data = load_training_data(None, [generate_phantom_2d(512, seed) for seed in range(2)], None, config, None, None)
        self._task = make_task(model.get_method(), data, config, model.params)
        self._gradient = make_gradient_function(self._task.loss, config.training, self._task.microbatch_count)
        self._update = compile_update(self._task, config.training)
        self._state = replicate_on_devices(jax.jit(create_train_state, static_argnums=1)(model.params, config.training))

    def measure_seconds(self, step_count: int, repeat_count: int) -> float:
        def run_steps() -> None:
            for _ in range(step_count):
                self._state, _ = self._update(self._state, shard_batch(next(batches)), np.float32(0))
            jax.block_until_ready(self._state)

        with closing(create_batch_iterator(self._task.get_batch, 0)) as batches:
            return measure_min_seconds(run_steps, repeat_count) / step_count

    def count_flops(self) -> float:
        return count_flops(self._gradient, self._state, self._task.get_batch(0))
