"""Batches of random crops from a `PairSource`."""

from dataclasses import dataclass

import grain

from resmatch_jax.datasets.crops import Example, PairCropSampler, stack_examples
from resmatch_jax.datasets.source import PairSource
from resmatch_jax.runtime import backend
from resmatch_jax.runtime.threads import get_max_thread_count

_CPU_CACHE_GIGABYTES, _ACCELERATOR_CACHE_GIGABYTES = 1.0, 4.0
_MAX_STEP_COUNT = 2**31


def resolve_cache_bytes(gigabytes: float | None) -> float:
    """Return the capacity of a host's cache of planes. None selects the default of the backend."""
    if gigabytes is None:
        gigabytes = _CPU_CACHE_GIGABYTES if backend.is_cpu() else _ACCELERATOR_CACHE_GIGABYTES
    return gigabytes * 1e9


@dataclass(frozen=True)
class CropPipeline:
    """A `BatchFunction`. It has no iterator state, so a run resumes exactly with any hosts, threads and cache.

    Attributes:
        sampler: Reads one crop.
        reader_thread_count: The number of batches to read concurrently.
    """

    sampler: PairCropSampler
    reader_thread_count: int

    @classmethod
    def from_source(
        cls, source: PairSource, scale: int, offset: tuple[float, float], patch_size: int, augment: bool
    ) -> "CropPipeline":
        """Return the pipeline of `source`. The other arguments are those of `PairCropSampler`."""
        inputs, targets, offsets, valid_masks = zip(*(source[index] for index in range(len(source))), strict=True)
        sampler = PairCropSampler(inputs, targets, scale, offset, patch_size, augment, offsets, valid_masks)
        # Cropping from memory holds the GIL, so more threads help only while some of them wait for storage.
        return cls(sampler, 1 if source.fits_in_cache else max(get_max_thread_count(), 2))

    def __call__(self, seed: int, step: int, rows: range) -> Example:
        return stack_examples(self.sampler, seed, step, rows)

    def to_dataset(self, seed: int, rows: range) -> grain.MapDataset:
        """Return the dataset whose element k is `rows` of the batch of step k."""
        return grain.MapDataset.range(_MAX_STEP_COUNT).map(lambda step: self(seed, step, rows))
