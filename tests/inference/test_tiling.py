import numpy as np
import pytest

from resmatch_jax.inference.tiling import choose_window_size, plan_inner_tiles, plan_tiles, read_window


@pytest.mark.parametrize("edge_halo", [False, True])
def test_cores_partition_image_and_respect_halo(edge_halo):
    rng = np.random.default_rng(0)
    for _ in range(100):
        shape, halo = rng.integers(1, 60, 2), rng.integers(0, 8, 2)
        window = 2 * halo + rng.integers(2, 30, 2)
        count = np.zeros(shape, int)
        for tile in plan_tiles(shape, window, halo, edge_halo):
            count[tile.core] += 1
            for size, margin, tile_window, core in zip(shape, halo, tile.window, tile.core, strict=True):
                assert core.start - tile_window.start >= margin or (core.start == 0 and not edge_halo)
                assert tile_window.stop - core.stop >= margin or (core.stop == size and not edge_halo)
        assert (count == 1).all()


@pytest.mark.parametrize(
    ("size", "window_starts", "core_stops"),
    [
        (1004, [0, *range(32, 865, 64), 896], [*range(64, 961, 64), 1004]),
        (129, [0, 32, 64], [64, 128, 129]),
        (128, [0], [128]),
        (20, [0], [20]),
    ],
)
def test_inner_tiles_shift_edge_windows_inwards(size, window_starts, core_stops):
    tiles = plan_inner_tiles((size,), window_size=128, halo=32)
    assert [tile.window for tile in tiles] == [(slice(start, start + 128),) for start in window_starts]
    assert [tile.core[0] for tile in tiles] == list(map(slice, [0, *core_stops], core_stops))


@pytest.mark.parametrize("shape", [(5, 7), (1, 2)])
def test_read_window_matches_numpy_reflect_padding(shape):
    image = np.arange(np.prod(shape)).reshape(shape)
    window = read_window(image.__getitem__, shape, (slice(-11, 20), slice(1, 30)))
    np.testing.assert_array_equal(window, np.pad(image, 30, "reflect")[19:50, 31:60])


def test_window_size_minimizes_processed_pixels():
    assert choose_window_size([502], halo=56, max_core_size=768, multiple=32) == 512
    assert choose_window_size([1024], halo=56, max_core_size=768, multiple=32) == 576
    assert choose_window_size([64] * 1000 + [2000], halo=56, max_core_size=768, multiple=32) == 128
