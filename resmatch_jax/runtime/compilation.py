"""XLA compiler options and the persistent compilation cache."""

import warnings

import jax

from resmatch_jax.runtime.backend import is_cpu
from resmatch_jax.runtime.cache import get_cache_directory

# In these JAX versions, concurrent multithreaded FFTs deadlock once they occupy all CPU cores.
_FFT_DEADLOCK_VERSIONS = ("0.11.1", "0.11.2")


def enable_compilation_cache() -> None:
    """Enable JAX's persistent compilation cache, unless a cache directory is already configured."""
    if jax.config.jax_compilation_cache_dir is None:
        jax.config.update("jax_compilation_cache_dir", str(get_cache_directory() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
        # A read-only directory or a truncated entry only causes a recompilation, but JAX would warn every time.
        warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def get_compiler_options(fast_compile: bool = False) -> dict[str, int]:
    """Return options for networks and FFTs. On a CPU, `fast_compile` halves compile time and runs 3% slower."""
    if not is_cpu():
        return {}
    options = {"xla_cpu_prefer_vector_width": 512}  # the default of 256 uses half of an AVX-512 register
    if jax.__version__ in _FFT_DEADLOCK_VERSIONS:
        options["xla_cpu_multi_thread_eigen"] = False
    return options | ({"xla_backend_optimization_level": 1} if fast_compile else {})
