"""The ODE integrator and its solvers."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

Velocity = Callable[[Float[Array, ""], Array], Array]  # v(t, x)
Solver = Callable[[Velocity, Float[Array, ""], Array, Float[Array, ""]], Array]  # (v, t, x, dt) → x at t + dt


def step_euler(velocity: Velocity, t: Array, x: Array, dt: Array) -> Array:
    """Return the state at `t + dt` from the state `x` at `t`, by Euler's method: order 1, one call of `velocity`."""
    return x + dt * velocity(t, x)


def step_heun(velocity: Velocity, t: Array, x: Array, dt: Array) -> Array:
    """Return the state at `t + dt` from the state `x` at `t`, by Heun's method: order 2, two calls of `velocity`."""
    slope = velocity(t, x)
    return x + dt * (slope + velocity(t + dt, x + dt * slope)) / 2


SOLVERS: dict[str, Solver] = {"euler": step_euler, "heun": step_heun}


def integrate_ode(
    velocity: Velocity, x0: Array, times: Float[ArrayLike, " steps_plus_1"], solver: Solver = step_euler
) -> Array:
    """Integrate dx/dt = velocity(t, x) over a time grid, in one `lax.scan`.

    Args:
        velocity: Maps a scalar time and a state to an array of the state's shape.
        x0: The state at `times[0]`.
        times: The grid, which may be uneven or decreasing.
        solver: Advances the state by one interval of the grid.

    Returns:
        The state at `times[-1]`, with the dtype of `x0`.
    """

    def advance_state(x: Array, interval: tuple[Array, Array]) -> tuple[Array, None]:
        t, dt = interval
        return solver(velocity, t, x, dt).astype(x.dtype), None

    grid = jnp.asarray(times)
    return jax.lax.scan(advance_state, x0, (grid[:-1], jnp.diff(grid)))[0]
