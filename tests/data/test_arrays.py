from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from resmatch_jax.data.arrays import ArrayView, PagedArray, RawArray, StackedArray
from resmatch_jax.data.image import Image

TCZYX = np.arange(2 * 3 * 4 * 5 * 6, dtype=np.uint16).reshape(2, 3, 4, 5, 6)
KEYS = [np.s_[...], np.s_[1], np.s_[-1, 1:, ::2], np.s_[..., 1:4, 2:5], np.s_[:, ::-1, 2, :, 5], np.s_[0, 2:2]]


@pytest.fixture
def raw_array(tmp_path):
    (tmp_path / "raw").write_bytes(b"odd" + TCZYX.astype(">u2").tobytes())
    return RawArray(tmp_path / "raw", 3, TCZYX.shape, ">u2")


@pytest.mark.parametrize("key", KEYS)
def test_indexing_matches_numpy(raw_array, key):
    paged = PagedArray(TCZYX.shape, TCZYX.dtype, 2, TCZYX.reshape(-1, 5, 6).__getitem__)
    view = ArrayView(np.stack([0 * TCZYX, TCZYX], axis=2)[None], TCZYX.shape, {3: 1})
    for lazy in raw_array, paged, view, StackedArray(list(TCZYX)), StackedArray(list(TCZYX.swapaxes(0, 1)), 1):
        np.testing.assert_array_equal(lazy[key], TCZYX[key])


@pytest.mark.parametrize("key", KEYS)
def test_raw_write_changes_only_selection(raw_array, key):
    expected = TCZYX.copy()
    expected[key] += 1000
    raw_array[key] = expected[key]
    np.testing.assert_array_equal(raw_array, expected)


def test_narrow_window_of_wide_file_round_trips(tmp_path):
    expected = np.zeros((4, 50_000), np.float32)
    expected.tofile(tmp_path / "raw")
    wide = RawArray(tmp_path / "raw", 0, expected.shape, expected.dtype)
    wide[1:, 70:73] = expected[1:, 70:73] = np.arange(9).reshape(3, 3)
    np.testing.assert_array_equal(wide[:, 60:80], expected[:, 60:80])
    np.testing.assert_array_equal(np.fromfile(tmp_path / "raw", np.float32), expected.ravel())


def test_concurrent_reads_decode_each_page_once():
    decoded = []

    def decode_page(page_index):
        decoded.append(page_index)
        return TCZYX[0, 0, page_index]

    image = Image(PagedArray((4, 5, 6), TCZYX.dtype, 2, decode_page), "ZYX")
    with ThreadPoolExecutor(4) as pool:
        rows = list(pool.map(lambda i: image.read(Z=i // 5, Y=i % 5), range(20)))
    np.testing.assert_array_equal(np.reshape(rows, (4, 5, 6)), TCZYX[0, 0])
    assert sorted(decoded) == [0, 1, 2, 3]
