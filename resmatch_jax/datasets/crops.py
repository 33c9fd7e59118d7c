"""Random, augmented crops. Example i of a step depends only on the seed, the step and i."""

import bisect
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from resmatch_jax.data.image import ArrayLike
from resmatch_jax.preprocessing.resampling import Grid, resample_plane

Example = dict[str, Any]
BatchFunction = Callable[[int, int, range], Example]  # (seed, step, rows) → those rows of the step's batch


def stack_examples(
    sample_example: Callable[[np.random.Generator], Example], seed: int, step: int, rows: range
) -> Example:
    """Return `rows` of a step's batch as float32 arrays, and their indices as `row`, which seeds each one's noise."""
    examples = [sample_example(np.random.default_rng([seed, step, row])) for row in rows]
    batch = {name: np.array([example[name] for example in examples], np.float32) for name in examples[0]}
    return batch | {"row": np.array(rows, np.int32)}


class WeightedIndexSampler:
    """Samples indices with probabilities proportional to integer `weights`."""

    def __init__(self, weights: Sequence[int]) -> None:
        self._cumulative_weights = list(itertools.accumulate(map(int, weights)))

    def sample_index(self, rng: np.random.Generator) -> int:
        return bisect.bisect_right(self._cumulative_weights, int(rng.integers(self._cumulative_weights[-1])))


def _sample_symmetry(rng: np.random.Generator, augment: bool) -> tuple[list[int], bool]:
    """Return one of the square's eight symmetries: a direction for each axis, and whether to transpose."""
    code = int(rng.integers(8)) if augment else 0
    return [1 - 2 * (code & 1), 1 - (code & 2)], bool(code & 4)


def _is_inside(grid: Grid, size: int) -> bool:
    """Return whether all positions of `grid` lie on an axis of `size` pixels."""
    return -0.5 < grid.start < size - 0.5 and -0.5 < grid.start + grid.step * (grid.size - 1) < size - 0.5


def _get_integer_span(grid: Grid, size: int) -> slice | None:
    """Return the pixels that a grid with a step of ±1 visits, or None if it needs interpolation or padding."""
    start = grid.start if grid.step > 0 else grid.start - grid.size + 1
    return slice(int(start), int(start) + grid.size) if start % 1 == 0 and 0 <= start <= size - grid.size else None


def _read_crop(plane: Any, rows: Grid, columns: Grid) -> np.ndarray:
    """Return `resample_plane` for steps of ±1. Most crops are plain slices, which take a fraction of its time."""
    row_span, column_span = _get_integer_span(rows, plane.shape[0]), _get_integer_span(columns, plane.shape[1])
    if row_span and column_span:
        return plane[row_span, column_span][:: rows.step, :: columns.step]  # type: ignore[misc]
    return resample_plane(plane, rows, columns)


@functools.lru_cache(maxsize=4)
def _get_unit_weight(height: int, width: int) -> np.ndarray:
    weight = np.ones((height, width), np.float32)
    weight.flags.writeable = False
    return weight


def _compute_loss_weight(shape: tuple[int, ...], grids: Sequence[Grid], valid_mask: ArrayLike | None) -> np.ndarray:
    """Return 1 at the grids' positions that lie on valid pixels of a plane, and 0 elsewhere."""
    if valid_mask is None and all(map(_is_inside, grids, shape)):
        return _get_unit_weight(grids[0].size, grids[1].size)
    rows, columns = (grid.get_valid_mask(size) for grid, size in zip(grids, shape, strict=True))
    if valid_mask is None:
        return rows[:, None] & columns
    nearest = [np.rint(grid.positions).astype(int).clip(0, size - 1) for grid, size in zip(grids, shape, strict=True)]
    window = valid_mask[tuple(slice(int(index.min()), int(index.max()) + 1) for index in nearest)]
    return rows[:, None] & columns & window[np.ix_(*(index - index.min() for index in nearest))]


@dataclass
class PairCropSampler:
    """Samples crops in which input pixel i is centered on target position scale·i + offset, under every symmetry.

    Attributes:
        inputs: Standardized planes of shape (h, w), as arrays or lazily read planes.
        targets: Standardized planes of shape (scale·h, scale·w).
        scale: The ratio of a target's size to its input's.
        offset: The crops' offset along Y and X, in target pixels.
        patch_size: The size of an input crop.
        augment: Whether to flip and transpose.
        plane_offsets: Each pair's actual offset, where they differ from `offset`.
        valid_masks: For each input, its pixels that count in the loss, or None for all.
    """

    inputs: Sequence[Any]
    targets: Sequence[Any]
    scale: int
    offset: tuple[float, float]
    patch_size: int
    augment: bool = True
    plane_offsets: Sequence[tuple[float, float]] = ()
    valid_masks: Sequence[ArrayLike | None] = ()

    def __post_init__(self) -> None:
        self._plane_sampler = WeightedIndexSampler([math.prod(plane.shape) for plane in self.inputs])

    def __call__(self, rng: np.random.Generator) -> Example:
        index = self._plane_sampler.sample_index(rng)
        observed, target, patch_size = self.inputs[index], self.targets[index], self.patch_size
        directions, transpose = _sample_symmetry(rng, self.augment)
        crop_offsets = self.offset[::-1] if transpose else self.offset
        plane_offsets = self.plane_offsets[index] if self.plane_offsets else self.offset
        input_grids, target_grids = [], []
        for axis, direction in enumerate(directions):
            start = int(rng.integers(max(observed.shape[axis] - patch_size, 0) + 1)) + (patch_size - 1) * (
                direction < 0
            )
            target_start = self.scale * start + plane_offsets[axis] - direction * crop_offsets[axis]
            input_grids.append(Grid(start, direction, patch_size))
            target_grids.append(Grid(round(target_start, 6), direction, self.scale * patch_size))
        valid_mask = self.valid_masks[index] if self.valid_masks else None
        example = {
            "observed": _read_crop(observed, *input_grids),
            "target": _read_crop(target, *target_grids),
            "weight": _compute_loss_weight(observed.shape, input_grids, valid_mask),
        }
        return {name: crop.T for name, crop in example.items()} if transpose else example


class CropSpec(NamedTuple):
    """The position of a crop's first pixel in a target, and the signed steps between its pixels."""

    plane_index: int
    top: float
    left: float
    row_step: float
    column_step: float
    transpose: bool


@dataclass
class TargetCropSampler:
    """Samples crops of targets, with a margin for the blur.

    Attributes:
        targets: Standardized planes.
        scale: The ratio of a target's size to its input's.
        patch_size: The size of an input crop.
        margin: The input pixels added on each side.
        sample_zoom: Maps a generator and a plane's index to the step between a crop's pixels.
        augment: Whether to flip and transpose.
        plane_weights: The planes' relative probabilities; by default their areas.
        valid_masks: For each target, its pixels that count in the loss, or None for all.
    """

    targets: Sequence[np.ndarray]
    scale: int
    patch_size: int
    margin: int
    sample_zoom: Callable[[np.random.Generator, int], float]
    augment: bool = True
    plane_weights: Sequence[int] = ()
    valid_masks: Sequence[np.ndarray | None] = ()

    def __post_init__(self) -> None:
        self._plane_sampler = WeightedIndexSampler(self.plane_weights or [plane.size for plane in self.targets])

    @property
    def padded_size(self) -> int:
        """The size of a crop with its margin, in target pixels."""
        return self.scale * (self.patch_size + 2 * self.margin)

    def sample_crop_spec(self, rng: np.random.Generator) -> CropSpec:
        """Sample a plane, a position, a zoom and a symmetry."""
        index = self._plane_sampler.sample_index(rng)
        zoom = self.sample_zoom(rng, index)
        directions, transpose = _sample_symmetry(rng, self.augment)
        length = (self.scale * self.patch_size - 1) * zoom
        top, left = (
            int(rng.integers(max(int(size - length), 1))) + (length if direction < 0 else 0)
            for size, direction in zip(self.targets[index].shape, directions, strict=True)
        )
        return CropSpec(index, top, left, directions[0] * zoom, directions[1] * zoom, transpose)

    def get_grids(self, spec: CropSpec) -> list[tuple[Grid, Grid]]:
        """Return, for each axis, the positions of the input's pixels and those of the target's with their margin."""
        return [
            (
                Grid(start, self.scale * step, self.patch_size),
                Grid(start - self.scale * self.margin * step, step, self.padded_size),
            )
            for start, step in ((spec.top, spec.row_step), (spec.left, spec.column_step))
        ]

    def extract_crop(self, spec: CropSpec) -> Example:
        """Return the crop with its margin as `specimen`, and its loss `weight` on the input's grid."""
        target, (input_grids, target_grids) = self.targets[spec.plane_index], zip(*self.get_grids(spec), strict=True)
        valid_mask = self.valid_masks[spec.plane_index] if self.valid_masks else None
        example = {
            "specimen": resample_plane(target, *target_grids),
            "weight": _compute_loss_weight(target.shape, input_grids, valid_mask),
        }
        return {name: crop.T for name, crop in example.items()} if spec.transpose else example
