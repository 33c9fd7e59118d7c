"""Lazily read arrays. None keeps a file open or mapped, so file handles and resident memory do not accumulate."""

import itertools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from cachetools import LRUCache
from numpy.typing import DTypeLike

from resmatch_jax.data.image import ArrayLike, make_corrupt_file_error

CACHE_BYTES = 128 * 2**20
_MAX_SPAN_BYTES = 16 * 2**20
_SEEK_COST_BYTES = 32 * 2**10  # a seek and a system call cost about as much as copying this many bytes

Box = tuple[slice, ...]  # one non-empty slice of step 1 per axis


class LazyArray:
    """Basic NumPy indexing for subclasses that implement `read_box`, and `write_box` if they are writable."""

    def __init__(self, shape: Sequence[int], dtype: DTypeLike) -> None:
        self.shape = tuple(int(length) for length in shape)
        self.dtype = np.dtype(dtype)
        self.ndim = len(self.shape)

    def read_box(self, box: Box) -> np.ndarray:
        """Return the pixels in `box`, with all `ndim` axes."""
        raise NotImplementedError

    def write_box(self, box: Box, pixels: np.ndarray) -> None:
        """Store `pixels`, which have the shape of `box`."""
        raise NotImplementedError

    def __getitem__(self, key: Any) -> np.ndarray:
        box, key_in_box = self._resolve_key(key)
        box_shape = _get_box_shape(box)
        return (self.read_box(box) if all(box_shape) else np.empty(box_shape, self.dtype))[key_in_box]

    def __setitem__(self, key: Any, values: np.ndarray) -> None:
        box, key_in_box = self._resolve_key(key)
        if not values.size:
            return
        if all(item.step == 1 for item in key_in_box if isinstance(item, slice)):
            pixels = values.reshape(_get_box_shape(box))
        else:
            pixels = self.read_box(box)
            pixels[key_in_box] = values
        self.write_box(box, pixels)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[...], dtype)

    def _resolve_key(self, key: Any) -> tuple[Box, tuple[int | slice, ...]]:
        """Return the bounding box of `key`, and the equivalent key relative to that box."""
        items = list(key) if isinstance(key, tuple) else [key]
        if ... not in items:
            items.append(...)
        ellipsis_index = items.index(...)
        items[ellipsis_index : ellipsis_index + 1] = [slice(None)] * (self.ndim - len(items) + 1)
        box = []
        key_in_box: list[int | slice] = []
        for item, length in zip(items, self.shape, strict=True):
            selected = range(length)[item]
            if isinstance(selected, range):
                low, high = sorted((selected[0], selected[-1])) if selected else (0, -1)
                box.append(slice(low, high + 1))
                key_in_box.append(slice(None, None, selected.step))
            else:
                box.append(slice(selected, selected + 1))
                key_in_box.append(0)
        return tuple(box), tuple(key_in_box)


class RawArray(LazyArray):
    """Uncompressed pixels in C order, starting at byte `offset` of a file.

    It does not use a memory map: mapped pages count as resident memory, and a full disk or a truncated file
    terminates the process with SIGBUS.
    """

    def __init__(self, path: Path, offset: int, shape: Sequence[int], dtype: DTypeLike) -> None:
        super().__init__(shape, dtype)
        self._path, self._offset = path.absolute(), offset
        self._strides = [math.prod(self.shape[axis + 1 :]) * self.dtype.itemsize for axis in range(self.ndim)]
        self._write_lock = threading.Lock()
        validate_file_size(path, offset + math.prod(self.shape) * self.dtype.itemsize)

    def read_box(self, box: Box) -> np.ndarray:
        pixels = np.empty(_get_box_shape(box), self.dtype)
        with self._path.open("rb") as file:
            for outer_index, offset, span, window in self._iterate_spans(box):
                self._read_span(span, file, offset)
                pixels[outer_index] = window
        return pixels

    def write_box(self, box: Box, pixels: np.ndarray) -> None:
        with self._write_lock, self._path.open("r+b") as file:
            for outer_index, offset, span, window in self._iterate_spans(box):
                if window.nbytes < span.nbytes:
                    self._read_span(span, file, offset)  # preserve the pixels between the rows of the window
                window[...] = pixels[outer_index]
                file.seek(offset)
                file.write(span.data)

    def _read_span(self, span: np.ndarray, file: BinaryIO, offset: int) -> None:
        file.seek(offset)
        if file.readinto(span.data) < span.nbytes:  # type: ignore[attr-defined]
            raise make_corrupt_file_error(self._path, "it ends before its last pixel")

    def _iterate_spans(self, box: Box) -> Iterator[tuple[tuple[int, ...], int, np.ndarray, np.ndarray]]:
        """Cover `box` with contiguous byte spans, minimizing the cost of seeks plus transferred bytes.

        Yields each span's index in the box, its file offset, a buffer for it, and the view of the box in that buffer.
        """
        shape, strides = _get_box_shape(box), self._strides
        span_bytes = [
            self.dtype.itemsize + sum((n - 1) * stride for n, stride in zip(shape[d:], strides[d:], strict=True))
            for d in range(self.ndim + 1)
        ]
        outer_ndim = min(
            (d for d, size in enumerate(span_bytes) if size <= _MAX_SPAN_BYTES),
            key=lambda d: math.prod(shape[:d]) * (span_bytes[d] + _SEEK_COST_BYTES),
        )
        span = np.empty(span_bytes[outer_ndim], np.uint8)
        window = np.ndarray(shape[outer_ndim:], self.dtype, span, strides=strides[outer_ndim:])
        box_offset = self._offset + sum(bounds.start * stride for bounds, stride in zip(box, strides, strict=True))
        for index in np.ndindex(shape[:outer_ndim]):
            yield index, box_offset + sum(i * stride for i, stride in zip(index, strides, strict=False)), span, window


# All files share the cache, so its size is independent of their number. It holds two pages of any size.
_page_cache: LRUCache = LRUCache(CACHE_BYTES, getsizeof=lambda page: min(max(page.nbytes, 2**14), CACHE_BYTES // 2))
# One lock guards the cache and all decoders, because the series of a file share its handle.
_decoder_lock = threading.RLock()


class PagedArray(LazyArray):
    """Pixels that are decoded one page at a time. Recently used pages are cached.

    Args:
        shape: the shape of the array.
        dtype: the dtype of the array.
        page_ndim: the number of trailing axes that form a page.
        decode_page: returns the page with a given flat index. It is never called from two threads at once.
    """

    def __init__(
        self, shape: Sequence[int], dtype: DTypeLike, page_ndim: int, decode_page: Callable[[int], np.ndarray]
    ) -> None:
        super().__init__(shape, dtype)
        self._outer_ndim = self.ndim - page_ndim
        self._decode_page = decode_page
        self._cache_key = object()  # unlike id(self), it is not reused while its pages are cached

    def read_box(self, box: Box) -> np.ndarray:
        pixels = np.empty(_get_box_shape(box), self.dtype)
        for index_in_box, page_index in _iterate_pages(box, self.shape, self._outer_ndim):
            pixels[index_in_box] = self._get_page(page_index)[box[self._outer_ndim :]]
        return pixels

    def _get_page(self, page_index: int) -> np.ndarray:
        key = self._cache_key, page_index
        with _decoder_lock:
            page = _page_cache.get(key)
            if page is None:
                page = _page_cache[key] = self._decode_page(page_index).reshape(self.shape[self._outer_ndim :])
        return page


class StackedArray(LazyArray):
    """Arrays of equal shape, stacked along a new `axis`."""

    def __init__(self, arrays: Sequence[ArrayLike], axis: int = 0) -> None:
        shape = arrays[0].shape
        super().__init__((*shape[:axis], len(arrays), *shape[axis:]), np.result_type(*{item.dtype for item in arrays}))
        self._arrays, self._axis = arrays, axis

    def read_box(self, box: Box) -> np.ndarray:
        inner_box = box[: self._axis] + box[self._axis + 1 :]
        return np.stack([array[inner_box] for array in self._arrays[box[self._axis]]], self._axis, dtype=self.dtype)


class ArrayView(LazyArray):
    """A view of `base` with axes fixed at `fixed_indices`, and axes of length 1 added or removed to match `shape`."""

    def __init__(self, base: ArrayLike, shape: Sequence[int], fixed_indices: dict[int, int] | None = None) -> None:
        super().__init__(shape, base.dtype)
        self._base, self._fixed_indices = base, fixed_indices or {}

    def read_box(self, box: Box) -> np.ndarray:
        slices = (bounds for bounds, length in zip(box, self.shape, strict=True) if length > 1)
        key = tuple(
            self._fixed_indices.get(axis, 0) if axis in self._fixed_indices or length == 1 else next(slices)
            for axis, length in enumerate(self._base.shape)
        )
        return np.asarray(self._base[key]).reshape(_get_box_shape(box))


def validate_file_size(path: Path, expected_bytes: int) -> None:
    """Raise `UserError` if the file is shorter than `expected_bytes`, the end of the pixels according to its header."""
    actual_bytes = path.stat().st_size
    if expected_bytes > actual_bytes:
        raise make_corrupt_file_error(
            path, f"its header describes {expected_bytes:,} bytes but it has {actual_bytes:,}"
        )


def _iterate_pages(box: Box, shape: tuple[int, ...], outer_ndim: int) -> Iterator[tuple[tuple[int, ...], int]]:
    indices = itertools.product(*(range(bounds.start, bounds.stop) for bounds in box[:outer_ndim]))
    for index_in_box, index in zip(np.ndindex(_get_box_shape(box[:outer_ndim])), indices, strict=True):
        yield index_in_box, int(np.ravel_multi_index(index, shape[:outer_ndim])) if outer_ndim else 0


def _get_box_shape(box: Box) -> tuple[int, ...]:
    return tuple(bounds.stop - bounds.start for bounds in box)
