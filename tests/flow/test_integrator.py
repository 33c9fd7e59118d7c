import jax.numpy as jnp
import numpy as np
import pytest

from resmatch_jax.flow.integrator import SOLVERS, integrate_ode


def test_takes_the_velocity_at_the_start_of_each_interval():
    # 1 → 1 + 0.5·(0 + 1) = 1.5 → 1.5 + 1.5·(0.5 + 1.5) = 4.5
    assert integrate_ode(lambda t, x: t + x, jnp.ones(()), [0, 0.5, 2]) == 4.5


@pytest.mark.parametrize(("solver", "order"), [("euler", 1), ("heun", 2)])
def test_solver_converges_at_its_order(solver, order):
    def compute_error(step_count):
        times = np.linspace(0, 1, step_count + 1)
        return integrate_ode(lambda t, x: (1 + 2 * t) * x, jnp.ones(()), times, SOLVERS[solver]) - np.e**2

    assert compute_error(50) / compute_error(100) == pytest.approx(2**order, rel=0.04)
