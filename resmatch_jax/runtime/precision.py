"""Selection of the compute dtype and the matrix multiplication precision."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike


def resolve_compute_dtype(precision: str = "auto") -> DTypeLike:
    """Return the dtype named `precision`. "auto" is bfloat16 on TPUs and on Ampere or later GPUs, else float32."""
    if precision != "auto":
        return jnp.dtype(precision)
    device = jax.local_devices()[0]
    major_capability = str(getattr(device, "compute_capability", "")).partition(".")[0]
    supports_bfloat16 = device.platform == "tpu" or (major_capability.isdecimal() and int(major_capability) >= 8)
    return jnp.dtype(jnp.bfloat16 if supports_bfloat16 else jnp.float32)


def use_matmul_precision(precision: str) -> AbstractContextManager[Any]:
    """Return a context that, for "float32", stops accelerators from rounding matmul operands to TF32 or bfloat16."""
    return jax.default_matmul_precision("highest") if precision == "float32" else nullcontext()
