"""One training step: the gradient, the optimizer update and the parameters' moving average."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray, PyTree

from resmatch_jax.training.config import TrainingConfig

Metrics = dict[str, Array]
Loss = Callable[[PyTree, PRNGKeyArray, PyTree], tuple[Array, Metrics]]
Gradient = tuple[tuple[Array, Metrics], PyTree]  # ((loss, metrics), gradient)

AUXILIARY_LOSS_FRACTION = 0.2  # of the budget


class TrainState(NamedTuple):
    """The state of training. The field names are keys in checkpoints.

    Attributes:
        step: The number of completed updates, an int32 scalar.
        params: The trainable parameters.
        ema: Their exponential moving average.
        optimizer: The optax state.
        frozen_params: Top-level entries of the parameters that are not trained. They are part of the state so that
            they are arguments of the compiled step and not constants. Checkpoints omit them.
    """

    step: Array
    params: PyTree
    ema: PyTree
    optimizer: PyTree
    frozen_params: dict[str, PyTree] | None = None

    def merge_frozen(self, params: PyTree) -> PyTree:
        """Return `params` with the frozen entries added."""
        return self.frozen_params | params if self.frozen_params else params


def _get_muon_dimensions(params: PyTree) -> PyTree:
    """Treat a kernel as a matrix from its leading axes to its last. None selects Adam, for vectors and thin kernels."""

    def get_dimensions(leaf: Array) -> optax.contrib.MuonDimensionNumbers | None:
        if leaf.ndim < 2 or min(leaf.shape[-2:]) < 4:
            return None
        return optax.contrib.MuonDimensionNumbers(tuple(range(leaf.ndim - 1)), leaf.ndim - 1)

    return jax.tree.map(get_dimensions, params)


def make_optimizer(config: TrainingConfig) -> optax.GradientTransformation:
    """Return gradient clipping followed by Muon or AdamW, at the constant peak learning rate."""
    if config.optimizer == "muon":
        rule = optax.contrib.muon(
            config.learning_rate,
            beta=0.9,
            weight_decay=config.weight_decay,
            adam_b2=0.99,
            muon_weight_dimension_numbers=_get_muon_dimensions,
            consistent_rms=0.2,  # matches the RMS of Adam's updates, so that one learning rate suits both
        )
    else:
        rule = optax.adamw(config.learning_rate, weight_decay=config.weight_decay)
    return optax.chain(optax.clip_by_global_norm(config.clip_norm or jnp.inf), rule)


def create_params(init: Callable[..., PyTree], seed: int, *inputs: Array | np.ndarray) -> PyTree:
    """Return `init(key, *inputs)`, compiled without optimization, which would take longer than it saves."""
    return jax.jit(init, compiler_options={"xla_backend_optimization_level": 0})(jax.random.key(seed), *inputs)


def create_train_state(
    params: PyTree, config: TrainingConfig, frozen_params: dict[str, PyTree] | None = None
) -> TrainState:
    """Return the state at step 0 for the trainable `params`."""
    return TrainState(jnp.zeros((), jnp.int32), params, params, make_optimizer(config).init(params), frozen_params)


def _compute_or_zeros(condition: Array, compute: Callable[[], PyTree]) -> PyTree:
    """Return `compute()` if `condition` is true, and otherwise zeros of its shape without evaluating it."""
    compute = jax.jit(compute)  # caches the trace for its second use
    return jax.lax.cond(condition, compute, lambda: optax.tree.zeros_like(jax.eval_shape(compute)))


def _derive_step_key(state: TrainState, config: TrainingConfig) -> PRNGKeyArray:
    return jax.random.fold_in(jax.random.key(config.seed), state.step)


def _differentiate_loss(loss: Loss, state: TrainState, key: PRNGKeyArray, batch: PyTree) -> Gradient:
    return jax.value_and_grad(lambda params: loss(state.merge_frozen(params), key, batch), has_aux=True)(state.params)


def make_gradient_function(
    loss: Loss, config: TrainingConfig, microbatch_count: int = 1
) -> Callable[[TrainState, PyTree], Gradient]:
    """Build the gradient of `loss` with respect to the trainable parameters.

    Args:
        loss: A pure function from (params, key, batch) to (loss, metrics).
        config: Provides the seed of the per-step key.
        microbatch_count: The number of equal microbatches, which are evaluated sequentially and averaged.

    Returns:
        A function from (state, batch) to ((loss, metrics), gradient).
    """

    def compute_gradient(state: TrainState, batch: PyTree) -> Gradient:
        differentiate = functools.partial(_differentiate_loss, loss, state, _derive_step_key(state, config))
        if microbatch_count == 1:
            return differentiate(batch)
        size = len(jax.tree.leaves(batch)[0]) // microbatch_count
        mean = optax.microbatching.AccumulationType.MEAN
        return optax.microbatch(jax.jit(differentiate), 0, size, mean)(batch)  # jit caches the trace for its second use

    return compute_gradient


def make_update_function(
    config: TrainingConfig, auxiliary_loss: Loss | None = None, auxiliary_loss_fraction: float = AUXILIARY_LOSS_FRACTION
) -> Callable[[TrainState, PyTree, Array, Sequence[Gradient]], tuple[TrainState, Metrics]]:
    """Build the optimizer step.

    Args:
        config: The optimizer, its schedule and the decay of the moving average.
        auxiliary_loss: A loss whose gradient is added at the end of training.
        auxiliary_loss_fraction: The final fraction of the budget during which it is added.

    Returns:
        A function from (state, batch, fraction of the budget spent, gradients of equal shards of the batch) to
        (state, metrics).
    """
    optimizer = make_optimizer(config)

    def update_state(
        state: TrainState, batch: PyTree, progress: Array, gradients: Sequence[Gradient]
    ) -> tuple[TrainState, Metrics]:
        (loss, metrics), gradient = jax.tree.map(lambda *shards: sum(shards) / len(shards), *gradients)
        if auxiliary_loss:
            key = jax.random.fold_in(_derive_step_key(state, config), 2**31)
            (_, auxiliary_metrics), auxiliary_gradient = _compute_or_zeros(
                progress >= 1 - auxiliary_loss_fraction, lambda: _differentiate_loss(auxiliary_loss, state, key, batch)
            )
            gradient, metrics = optax.tree.add(gradient, auxiliary_gradient), metrics | auxiliary_metrics
        updates, optimizer_state = optimizer.update(gradient, state.optimizer, state.params)
        step = state.step + 1
        schedule_factor = jnp.minimum(step / max(config.warmup_steps, 1), 1)
        if config.cooldown:
            schedule_factor *= jnp.clip((1 - progress) / config.cooldown, 0, 1)
        params = optax.apply_updates(state.params, optax.tree.scale(schedule_factor, updates))
        # The decay is lower in the first steps, so that the initial parameters do not dominate a short run's average.
        decay = jnp.minimum(config.ema, step / (step + 20))
        ema = optax.incremental_update(params, state.ema, 1 - decay)
        metrics = {"loss": loss, "gradient_norm": optax.tree.norm(gradient), **metrics}
        return state._replace(step=step, params=params, ema=ema, optimizer=optimizer_state), metrics

    return update_state
