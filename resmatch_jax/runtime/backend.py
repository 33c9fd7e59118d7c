"""Properties of the default JAX backend and its local devices."""

import jax


def is_cpu() -> bool:
    """Return whether the default backend is the CPU."""
    return jax.default_backend() == "cpu"


def is_single_cpu_device() -> bool:
    """Return whether the job has exactly one device, a CPU."""
    return is_cpu() and jax.device_count() == 1


def get_device_memory() -> int | None:
    """Return the memory limit of one accelerator in bytes, or None on a CPU."""
    return None if is_cpu() else (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 8 << 30)


def get_local_device_count() -> int:
    """Return the number of devices on this host."""
    return jax.local_device_count()
