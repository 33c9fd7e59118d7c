"""The training loop that all models share."""

import functools
import signal
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import grain
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from resmatch_jax.errors import Interrupted, UserError
from resmatch_jax.runtime.compilation import get_compiler_options
from resmatch_jax.runtime.cpu import release_freed_memory
from resmatch_jax.runtime.distributed import all_reduce_max, broadcast_from_main, is_main_process, synchronize_errors
from resmatch_jax.runtime.sharding import get_sharding, replicate_on_devices, shard_batch
from resmatch_jax.runtime.signals import RESUME_HINT, install_signal_handler
from resmatch_jax.runtime.threads import choose_thread_count, map_in_threads
from resmatch_jax.storage.paths import PathLike
from resmatch_jax.training.checkpoints import Checkpoints
from resmatch_jax.training.config import TrainingConfig
from resmatch_jax.training.logs import RunLog
from resmatch_jax.training.step import (
    AUXILIARY_LOSS_FRACTION,
    Loss,
    Metrics,
    TrainState,
    create_train_state,
    make_gradient_function,
    make_update_function,
)

# The host synchronizes with the devices at about this interval, and only then checks the loss, the clock and signals.
_SYNC_SECONDS = 1.0
_MAX_STEPS_PER_SYNC = 1000
# Up to these budgets, full compiler optimization costs more time than it saves.
_FAST_COMPILE_MAX_STEPS, _FAST_COMPILE_MAX_MINUTES = 2000, 10


@dataclass(frozen=True)
class Task:
    """The model-specific inputs of `fit`.

    Attributes:
        params: The initial trainable parameters.
        loss: A pure function from (params, key, batch) to (scalar loss, scalar metrics by name).
        get_batch: Returns this host's examples (`get_local_batch_indices`) of the batch of a step, along axis 0.
            It must depend on the step alone, so that a run resumes exactly.
        validate: Maps the averaged parameters to scalars, and to (H, W) previews in [0, 1], by name.
        export: Receives the averaged parameters after every checkpoint, on a background thread of the main process.
        label: The title of the progress bar.
        auxiliary_loss: An expensive loss term that is added only at the end of training.
        auxiliary_loss_fraction: The final fraction of the budget during which `auxiliary_loss` is added.
        microbatch_count: The number of equal microbatches into which a batch is split. `loss` must then be a mean
            over examples.
        frozen_params: Top-level entries of the parameters that are not trained. The functions above receive them
            merged with the trainable entries.
        reader_thread_count: The number of threads that call `get_batch`, for consecutive steps.
    """

    params: PyTree
    loss: Loss
    get_batch: Callable[[int], PyTree]
    validate: Callable[[PyTree], Mapping[str, float | np.ndarray]] | None = None
    export: Callable[[PyTree], None] | None = None
    label: str = "training"
    auxiliary_loss: Loss | None = None
    auxiliary_loss_fraction: float = AUXILIARY_LOSS_FRACTION
    microbatch_count: int = 1
    frozen_params: dict[str, PyTree] | None = None
    reader_thread_count: int = 1

    def freeze_parameters(self, names: Collection[str]) -> "Task":
        """Return a task that does not train the top-level entries `names` of `params`."""
        return replace(
            self,
            params={name: value for name, value in self.params.items() if name not in names},
            frozen_params=(self.frozen_params or {}) | {name: self.params[name] for name in names},
        )


def create_batch_iterator(
    get_batch: Callable[[int], PyTree], first_step: int, thread_count: int = 1
) -> grain.DatasetIterator:
    """Return an iterator over `get_batch(first_step)`, `get_batch(first_step + 1)`, …, prefetched by threads."""
    batches = grain.MapDataset.range(first_step, 2**31).map(get_batch)
    options = grain.ReadOptions(num_threads=thread_count, prefetch_buffer_size=max(2 * thread_count, 4))
    return iter(batches.to_iter_dataset(options, allow_nones=True))


def fit(task: Task, config: TrainingConfig, run: PathLike) -> PyTree:
    """Train until the budget is spent, resuming from the latest checkpoint if there is one.

    Call it on every host, while the job holds the lock of `run` or of its parent. Only the main process accesses `run`.

    Args:
        task: The parameters, loss and data.
        config: The budget and the optimizer's settings.
        run: The directory for checkpoints and logs.

    Returns:
        The moving average of the parameters, including frozen ones, as NumPy arrays.

    Raises:
        Interrupted: SIGTERM or SIGINT was received. The state has been saved.
        UserError: The loss is not finite, or a checkpoint cannot be read or written.
    """
    with _defer_signals() as signal_numbers, ExitStack() as stack:
        create_state = jax.jit(create_train_state, static_argnums=1)
        state, seconds = jax.device_get(create_state(task.params, config, task.frozen_params)), 0.0
        hooks = None
        with synchronize_errors():
            if is_main_process():
                checkpoints = stack.enter_context(closing(Checkpoints(run)))
                state, seconds = checkpoints.restore(state)
                log = stack.enter_context(closing(RunLog(run, int(state.step), task.label)))
                hooks = _MainProcessHooks(task, checkpoints, log)
        state, seconds = broadcast_from_main((state, np.float32(seconds)))
        return _TrainingLoop(task, config, hooks, signal_numbers).run_steps(replicate_on_devices(state), float(seconds))


@dataclass(frozen=True)
class _MainProcessHooks:
    """Validation and saving, which only the main process performs."""

    task: Task
    checkpoints: Checkpoints
    log: RunLog

    def log_validation(self, state: TrainState, seconds: float) -> None:
        if self.task.validate:
            values = self.task.validate(jax.device_get(state.merge_frozen(state.ema)))
            self.log.add_record(
                int(state.step), seconds, {f"validation/{name}": value for name, value in values.items()}
            )

    def start_save(self, state: TrainState, seconds: float) -> None:
        state = jax.device_get(state)

        def export_params() -> None:
            if self.task.export:
                self.task.export(state.merge_frozen(state.ema))

        self.log.flush()
        self.checkpoints.save(state, seconds, export_params)

    def save_and_wait(self, state: TrainState, seconds: float) -> None:
        self.start_save(state, seconds)
        self.checkpoints.wait_until_saved()


@dataclass(frozen=True)
class _TrainingLoop:
    task: Task
    config: TrainingConfig
    hooks: _MainProcessHooks | None
    signal_numbers: list[int]

    def compute_progress(self, step: int, seconds: float) -> float:
        """Return the fraction of the budget that is spent."""
        return step / self.config.steps if self.config.steps else seconds / (60 * self.config.minutes)

    def run_steps(self, state: TrainState, seconds: float) -> PyTree:
        config, update = self.config, compile_update(self.task, self.config)
        # `update` donates its state, so a state that may be saved later must be a copy.
        copy_state = jax.jit(lambda tree: jax.tree.map(jnp.copy, tree), out_shardings=get_sharding())
        step, steps_per_sync, last_save_seconds = int(state.step), 1, seconds
        start_time, first_step = time.monotonic() - seconds, step
        # The latest state from which a finite loss was computed, with its elapsed time.
        last_finite = copy_state(state), seconds
        with closing(create_batch_iterator(self.task.get_batch, step, self.task.reader_thread_count)) as batches:
            while (previous_progress := self.compute_progress(step, seconds)) < 1:
                previous, interval_start_time = (copy_state(state), seconds), time.monotonic()
                seconds_per_step = 0.0 if steps_per_sync == 1 else _SYNC_SECONDS / steps_per_sync
                step_metrics = []
                for index in range(min(steps_per_sync, config.steps - step) if config.steps else steps_per_sync):
                    progress = self.compute_progress(step, seconds + index * seconds_per_step)
                    state, metrics = update(state, shard_batch(next(batches)), np.float32(progress))
                    step_metrics.append(metrics)
                    step += 1
                means = jax.tree.map(lambda *values: float(np.mean(values)), *jax.device_get(step_metrics))
                if step == first_step + 1:
                    release_freed_memory()  # the compiler's, which is too fragmented for arrays to reuse
                now = time.monotonic()
                seconds, interval_seconds, signal_number = map(
                    float, all_reduce_max([now - start_time, now - interval_start_time, max(self.signal_numbers)])
                )
                progress = min(self.compute_progress(step, seconds), 1)
                if self.hooks:
                    self.hooks.log.add_record(step, seconds, means)
                    self.hooks.log.update_progress_bar(progress, step, means["loss"])
                if not np.isfinite([means["loss"], means["gradient_norm"]]).all():
                    self.call_hook(_MainProcessHooks.save_and_wait, *last_finite)
                    raise UserError(
                        f"The loss is not finite at step {step}. The last finite state, of step "
                        f"{int(last_finite[0].step)}, is saved. Train with a lower --learning-rate and another --out."
                    )
                last_finite = previous
                if signal_number and progress < 1:
                    self.call_hook(_MainProcessHooks.save_and_wait, state, seconds)
                    raise Interrupted(int(signal_number), f"Stopped and saved at step {step}. {RESUME_HINT}")
                if int(progress * config.validations) > int(previous_progress * config.validations):
                    self.call_hook(_MainProcessHooks.log_validation, state, seconds)
                if seconds - last_save_seconds >= config.checkpoint_seconds:
                    self.call_hook(_MainProcessHooks.start_save, *last_finite)
                    last_save_seconds = seconds
                estimate = _SYNC_SECONDS * len(step_metrics) / max(interval_seconds, 1e-3)
                steps_per_sync = int(np.clip(estimate, 1, min(4 * steps_per_sync, _MAX_STEPS_PER_SYNC)))
        self.call_hook(_MainProcessHooks.save_and_wait, state, seconds)
        return jax.device_get(state.merge_frozen(state.ema))

    def call_hook(
        self, hook: Callable[[_MainProcessHooks, TrainState, float], None], state: TrainState, seconds: float
    ) -> None:
        with synchronize_errors():
            if self.hooks:
                hook(self.hooks, state, seconds)


def compile_update(
    task: Task, config: TrainingConfig
) -> Callable[[TrainState, PyTree, Any], tuple[TrainState, Metrics]]:
    """Build the data-parallel training step.

    Returns:
        A function from (replicated state, sharded batch, fraction of the budget spent) to (state, metrics). It donates
        the buffers of the input state.
    """
    fast_compile = (
        config.steps <= _FAST_COMPILE_MAX_STEPS if config.steps else config.minutes <= _FAST_COMPILE_MAX_MINUTES
    )
    jit = functools.partial(jax.jit, out_shardings=get_sharding(), compiler_options=get_compiler_options(fast_compile))
    thread_count = choose_thread_count(task.microbatch_count)
    compute_gradient = make_gradient_function(task.loss, config, task.microbatch_count // thread_count)
    update = make_update_function(config, task.auxiliary_loss, task.auxiliary_loss_fraction)
    if thread_count == 1:
        return jit(
            lambda state, batch, progress: update(state, batch, progress, [compute_gradient(state, batch)]),
            donate_argnums=0,
        )

    @jit
    def compute_shard_gradient(state: TrainState, batch: PyTree, index: int) -> PyTree:
        shard = jax.tree.map(lambda rows: rows.reshape(thread_count, -1, *rows.shape[1:])[index], batch)
        return compute_gradient(state, shard)

    apply_gradients = jit(update, donate_argnums=0)
    return lambda state, batch, progress: apply_gradients(
        state, batch, progress, map_in_threads(functools.partial(compute_shard_gradient, state, batch), thread_count)
    )


@contextmanager
def _defer_signals() -> Iterator[list[int]]:
    """Append SIGTERM and SIGINT to a list that starts with 0, so that the loop can stop between steps."""
    signal_numbers = [0]
    with install_signal_handler((signal.SIGTERM, signal.SIGINT), signal_numbers.append):
        yield signal_numbers
    if signal_number := int(all_reduce_max([max(signal_numbers)])[0]):
        raise Interrupted(signal_number, f"Stopped and saved. {RESUME_HINT}")
