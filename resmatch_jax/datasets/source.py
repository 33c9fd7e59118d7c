"""A grain data source of planes that are read on demand, through a cache of bounded size."""

import math
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from resmatch_jax.data.image import ArrayLike
from resmatch_jax.inference.tiling import Region


class LazyPlane:
    """A plane that is indexed by a slice of rows and a slice of columns, and reads only that region.

    Args:
        shape: The (height, width) of the plane.
        read_region: Returns the pixels of a region. A pixel's value must not depend on the region.
        dtype: The dtype of those pixels.
    """

    def __init__(
        self, shape: Sequence[int], read_region: Callable[[Region], np.ndarray], dtype: DTypeLike = np.float32
    ) -> None:
        self.shape, self.dtype, self._read_region = tuple(shape), np.dtype(dtype), read_region

    def __getitem__(self, region: Region) -> np.ndarray:
        return self._read_region(region)


class PlaneRecord(NamedTuple):
    """One plane of a pair.

    Attributes:
        observed: The standardized input, of shape (h, w).
        target: The standardized target, of shape (scale·h, scale·w).
        offset: Input pixel i is centered on target position scale·i + offset, along Y and X.
        valid_mask: The input pixels that count in the loss, or None for all.
    """

    observed: ArrayLike
    target: ArrayLike
    offset: tuple[float, float]
    valid_mask: ArrayLike | None = None


class PairSource:
    """A `grain.sources.RandomAccessDataSource` of `PlaneRecord`s. Its planes may be read from several threads.

    The first access to a plane reads all of it into the cache, if it still fits. Every other plane is read one region
    at a time. Nothing is evicted: crops are drawn independently, so no replacement policy would raise the hit rate,
    and each replacement would read a whole plane.

    Args:
        records: The planes. None is read here.
        cache_bytes: The capacity of the cache.

    Attributes:
        fits_in_cache: Whether the cache has capacity for all planes.
    """

    def __init__(self, records: Sequence[PlaneRecord], cache_bytes: float) -> None:
        planes = [plane for record in records for plane in (record.observed, record.target, record.valid_mask)]
        self.fits_in_cache = sum(_count_bytes(plane) for plane in planes if plane is not None) <= cache_bytes
        budget = _ByteBudget(cache_bytes)
        self._records = [
            PlaneRecord(
                _CachedPlane(observed, budget),
                _CachedPlane(target, budget),
                offset,
                None if valid_mask is None else _CachedPlane(valid_mask, budget),
            )
            for observed, target, offset, valid_mask in records
        ]

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, index: int) -> PlaneRecord:
        return self._records[index]


def _count_bytes(plane: ArrayLike) -> int:
    return math.prod(plane.shape) * plane.dtype.itemsize


class _ByteBudget:
    def __init__(self, byte_count: float) -> None:
        self._free_bytes, self._lock = byte_count, threading.Lock()

    def try_reserve(self, byte_count: int) -> bool:
        with self._lock:
            if is_available := byte_count <= self._free_bytes:
                self._free_bytes -= byte_count
            return is_available


class _CachedPlane:
    def __init__(self, plane: ArrayLike, budget: _ByteBudget) -> None:
        self.shape, self.dtype, self._plane, self._budget = plane.shape, plane.dtype, plane, budget
        self._first_access_lock = threading.Lock()  # it is never released, so exactly one access acquires it

    def __getitem__(self, region: Region) -> np.ndarray:
        if self._first_access_lock.acquire(blocking=False) and self._budget.try_reserve(_count_bytes(self)):
            self._plane = self._plane[tuple(slice(0, size) for size in self.shape)]
        return self._plane[region]
