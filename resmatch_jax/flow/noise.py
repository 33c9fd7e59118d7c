"""The noise that a flow starts from. It depends on the image or the example, not on the tile or the device."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray


def sample_positional_noise(
    key: PRNGKeyArray, origin: Int[Array, " 2"], shape: tuple[int, ...], block: int
) -> Float[Array, "h w"]:
    """Return the window at `origin` of an infinite field of N(0, 1). Origin and shape are multiples of `block`."""
    rows, columns = (origin[axis] // block + jnp.arange(shape[axis] // block) for axis in (0, 1))

    def sample_block(row: Array, column: Array) -> Array:
        return jax.random.normal(jax.random.fold_in(jax.random.fold_in(key, row), column), (block, block))

    blocks = jax.vmap(jax.vmap(sample_block, (None, 0)), (0, None))(rows, columns)
    return blocks.swapaxes(1, 2).reshape(shape)


def sample_time_and_noise(
    keys: PRNGKeyArray, shape: tuple[int, ...]
) -> tuple[Float[Array, " n"], Float[Array, "n ..."]]:
    """Return, for each example's key, a time from U(0, 1) and noise of `shape` from N(0, 1)."""

    def sample_example(key: PRNGKeyArray) -> tuple[Array, Array]:
        time_key, noise_key = jax.random.split(key)
        return jax.random.uniform(time_key), jax.random.normal(noise_key, shape)

    return jax.vmap(sample_example)(keys)
