from concurrent.futures import ThreadPoolExecutor

import grain
import numpy as np

from resmatch_jax.datasets.source import LazyPlane, PairSource, PlaneRecord

PIXELS = np.arange(100, dtype="f4").reshape(10, 10)
WINDOW = np.s_[2:4, 3:6]


def create_source(record_count, cache_bytes):
    """Return a source of 400-byte planes, and the list of the pixel counts that it has read."""
    read_sizes = []

    def read_region(region):
        read_sizes.append(PIXELS[region].size)
        return PIXELS[region]

    plane = LazyPlane(PIXELS.shape, read_region)
    return PairSource([PlaneRecord(plane, plane, (0, 0))] * record_count, cache_bytes), read_sizes


def test_planes_are_cached_on_first_access_until_the_cache_is_full():
    source, read_sizes = create_source(3, cache_bytes=1000)
    assert not read_sizes and not source.fits_in_cache and create_source(3, cache_bytes=2400)[0].fits_in_cache
    for window in grain.MapDataset.source(source).repeat(2).map(lambda record: record.target[WINDOW]):
        np.testing.assert_array_equal(window, PIXELS[WINDOW])
    assert read_sizes == [100, 100, 6, 6]


def test_concurrent_accesses_do_not_exceed_the_capacity():
    source, read_sizes = create_source(50, cache_bytes=20 * 400)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda index: source[index // 8].target[WINDOW], range(400)))
    assert read_sizes.count(100) == 20
