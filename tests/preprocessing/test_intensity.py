import numpy as np
import pytest
from scipy import ndimage

from resmatch_jax.data.files import open_image
from resmatch_jax.preprocessing import intensity
from resmatch_jax.preprocessing.intensity import measure_channels
from tests.preprocessing.fakes import measure_array, simulate_counts


@pytest.fixture
def defective_image():
    image = ndimage.shift(np.minimum(simulate_counts(), 220), 20.4, order=1, mode="grid-constant")
    image[[47, 48, 90], [60, 80, 63]] = 9000
    return image


def test_channels_are_measured_separately_without_hot_pixels():
    stack = np.random.default_rng(0).normal([[[100]], [[500]]], [[[4]], [[20]]], (3, 2, 128, 128))
    stack[0, 0, 5, 5] = 65535
    first, second = measure_channels(open_image(stack, axes="ZCYX"))
    assert (first.std, second.std, first.dark_level, second.dark_level) == pytest.approx((4, 20, 99.4, 497), rel=0.01)
    assert second.plane_means == pytest.approx(stack[:, 1].mean((1, 2)))
    assert first.has_invalid_pixels and not second.has_invalid_pixels


def test_blocks_equal_the_whole_plane(defective_image):
    statistics, classes, filled = measure_array(defective_image)
    assert statistics.plane_means == pytest.approx([filled.mean(dtype=float)])
    np.testing.assert_array_equal(statistics.fill_invalid_pixels(defective_image), filled)
    for region in (np.s_[:20, :128], np.s_[20:48, 20:64], np.s_[48:128, 64:128]):
        block = statistics.read_block(open_image(defective_image), {}, region)
        np.testing.assert_array_equal(block.classes, classes[region])
        np.testing.assert_array_equal(block.filled, filled[region])


def test_result_is_independent_of_strip_size(defective_image, monkeypatch):
    expected, expected_classes, _ = measure_array(defective_image)
    monkeypatch.setattr(intensity, "_STRIP_PIXEL_COUNT", 48 * 128)
    actual, classes, _ = measure_array(defective_image)
    np.testing.assert_array_equal(classes, expected_classes)
    assert (actual.mean, actual.std, actual.dark_level) == pytest.approx(
        (expected.mean, expected.std, expected.dark_level)
    )
    assert actual.digest == expected.digest


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (40, 1), (2, 3), (64, 64)])
def test_small_and_constant_images_have_finite_statistics(shape):
    for image in (np.zeros(shape), np.random.default_rng(0).normal(size=shape)):
        statistics, classes, _ = measure_array(image)
        assert np.isfinite([statistics.mean, statistics.std, statistics.dark_level]).all() and not classes.any()


@pytest.mark.parametrize(
    "name", ["stacks/brain.tif", "biosr-sim/er/train/er_56.tif", "w2s/clean/train/006_0.tif", "published/input/ccp.tif"]
)
def test_real_images_have_no_invalid_pixels(real_data_directory, name):
    assert not measure_channels(open_image(real_data_directory / name))[0].has_invalid_pixels
