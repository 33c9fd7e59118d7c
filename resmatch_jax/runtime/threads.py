"""Thread-level parallelism on the CPU backend."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import jax
from jaxtyping import PyTree

from resmatch_jax.runtime.cpu import get_available_cpu_count

_MAX_THREAD_COUNT = 8


def choose_thread_count(microbatch_count: int) -> int:
    """Return the largest divisor of `microbatch_count` that does not exceed `get_max_thread_count()`."""
    return max(count for count in range(1, get_max_thread_count() + 1) if microbatch_count % count == 0)


def map_in_threads(compute: Callable[[int], PyTree], count: int) -> list[PyTree]:
    """Return `compute(index)` for each index below `count`, one per thread. This is faster than XLA's own threading."""
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda index: jax.block_until_ready(compute(index)), range(count)))


def map_concurrently[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], max_thread_count: int = _MAX_THREAD_COUNT
) -> list[Result]:
    """Return `function(item)` for each item, in order, from one thread per CPU. The first item's error is raised."""
    with ThreadPoolExecutor(min(get_max_thread_count(), max_thread_count)) as pool:
        return list(pool.map(function, items))


def get_max_thread_count() -> int:
    """Return the number of available CPUs, at most 8."""
    return min(get_available_cpu_count(), _MAX_THREAD_COUNT)
