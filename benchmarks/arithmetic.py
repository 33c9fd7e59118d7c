"""The FLOP count of a JAX function, and the machine's peak FLOP rate."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend import core

from benchmarks.common import measure_min_seconds


def measure_peak_flops() -> float:
    """Return the FLOP/s of a 3072² float32 matrix product."""
    matrix, square = jax.device_put(np.ones((3072, 3072), np.float32)), jax.jit(lambda x: x @ x)
    return 2 * len(matrix) ** 3 / measure_min_seconds(lambda: square(matrix).block_until_ready(), repeat_count=5)


def count_flops(function: Callable[..., Any], *arguments: Any) -> float:
    """Count the FLOPs of the matrix products and convolutions in `function(*arguments)` on a CPU.

    XLA's cost analysis is unsuitable, because it counts a loop's body only once.
    """
    return _count_jaxpr_flops(jax.make_jaxpr(function)(*arguments).jaxpr)


def _count_jaxpr_flops(jaxpr: core.Jaxpr) -> float:
    return sum(map(_count_equation_flops, jaxpr.eqns))


def _count_equation_flops(equation: core.JaxprEqn) -> float:
    name, params = equation.primitive.name, equation.params
    if name == "dot_general":
        (contracted_axes, _), _ = params["dimension_numbers"]
        contracted_size = math.prod(equation.invars[0].aval.shape[axis] for axis in contracted_axes)
        return 2 * equation.outvars[0].aval.size * contracted_size
    if name == "conv_general_dilated":
        kernel = equation.invars[1].aval
        return 2 * equation.outvars[0].aval.size * kernel.size / kernel.shape[params["dimension_numbers"].rhs_spec[0]]
    nested_jaxprs = list(core.jaxprs_in_params(params))
    if platforms := params.get("branches_platforms"):
        nested_jaxprs = [nested_jaxprs[platforms.index(("cpu",))]]
    return params.get("length", 1) * sum(map(_count_jaxpr_flops, nested_jaxprs))
