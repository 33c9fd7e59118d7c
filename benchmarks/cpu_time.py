"""CPU time, which other processes on the machine affect far less than wall time."""

import time
import timeit
from collections.abc import Callable
from typing import Any


def measure_min_cpu_seconds(call: Callable[[], Any], repeat_count: int) -> float:
    """Return the least CPU time of all threads in `repeat_count` calls, after one call that compiles."""
    call()
    return min(timeit.repeat(call, timer=time.process_time, repeat=repeat_count, number=1))
