"""Pipelined `pmap` of a function over a stream of inputs."""

import collections
import functools
import itertools
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from resmatch_jax.runtime.backend import is_cpu
from resmatch_jax.runtime.compilation import get_compiler_options
from resmatch_jax.runtime.threads import get_max_thread_count


class DeviceMap:
    """Applies a function to a stream of items, on all devices of this host.

    Args:
        function: A pure function of (shared, item).
        shared: Arrays that are the same for all items, such as parameters. They are replicated once.
        batch_size: The number of items per device and call.
        small: Whether one call is too small to occupy all CPU cores. Several calls then run concurrently.

    Attributes:
        program: The pmapped function of (shared, items), where items have leading axes (devices, batch_size).
    """

    def __init__(
        self, function: Callable[[PyTree, PyTree], PyTree], shared: PyTree, batch_size: int = 1, small: bool = False
    ) -> None:
        devices = jax.local_devices()
        self._batch_shape = (len(devices), batch_size)
        # On an accelerator a second thread enqueues the next batch while the first fetches its results.
        self._thread_count = (get_max_thread_count() if small else 1) if is_cpu() else 2
        self._compiled: dict[tuple[Any, ...], jax.stages.Compiled] = {}
        self._compile_lock = threading.Lock()
        self.program = jax.pmap(jax.vmap(function, (None, 0)), in_axes=(None, 0), devices=devices)
        self._shared = jax.device_put(shared, NamedSharding(Mesh(np.array(devices), ("local",)), PartitionSpec()))

    def __call__[Label](self, items: Iterable[tuple[Label, PyTree]]) -> Iterator[tuple[Label, PyTree]]:
        """Yield (label, result as NumPy arrays) for each (label, item), in order.

        Batches are computed ahead, so the caller's reading and writing overlap the computation.
        """
        in_flight: collections.deque[Future[list[tuple[Label, PyTree]]]] = collections.deque()
        pool = ThreadPoolExecutor(self._thread_count)
        try:
            for group in itertools.batched(items, math.prod(self._batch_shape), strict=False):
                in_flight.append(pool.submit(self._run_batch, group))
                if len(in_flight) > self._thread_count + 1:  # one extra batch absorbs I/O stalls
                    yield from in_flight.popleft().result()
            while in_flight:
                yield from in_flight.popleft().result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _run_batch[Label](self, group: Sequence[tuple[Label, PyTree]]) -> list[tuple[Label, PyTree]]:
        inputs = [item for _, item in group]
        inputs += inputs[-1:] * (math.prod(self._batch_shape) - len(group))
        stacked = jax.tree.map(lambda *rows: np.stack(rows).reshape(*self._batch_shape, *np.shape(rows[0])), *inputs)
        outputs = jax.device_get(self._get_executable(stacked)(self._shared, stacked))
        return [
            (label, jax.tree.map(functools.partial(_get_item, divmod(index, self._batch_shape[1])), outputs))
            for index, (label, _) in enumerate(group)
        ]

    def _get_executable(self, stacked: PyTree) -> jax.stages.Compiled:
        """Compile ahead of time, because `pmap` has no `compiler_options` argument."""
        signature = tuple((leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(stacked))
        with self._compile_lock:
            if signature not in self._compiled:
                self._compiled[signature] = self.program.lower(self._shared, stacked).compile(get_compiler_options())
            return self._compiled[signature]


def _get_item(index: tuple[int, int], array: np.ndarray) -> np.ndarray:
    return array[index]
