import numpy as np
import pytest
from scipy import fft, ndimage

from resmatch_jax.preprocessing.invalid_pixels import PixelClass
from tests.preprocessing.fakes import measure_array, simulate_counts, simulate_disc, simulate_photons


def shift_with_zero_padding(image, distance, order):
    return ndimage.shift(image, distance, order=order, mode="grid-constant")


def shift_in_fourier_space(image):
    return fft.ifft2(ndimage.fourier_shift(fft.fft2(np.pad(image, 12)), (3.4, -2.3))).real


def fill_region(image, region, value):
    image = image.copy()
    image[region] = value
    return image


TRANSFORMS = {
    "one_row": lambda image: np.pad(image, [(0, 1), (0, 0)]),
    "bilinear_shift": lambda image: shift_with_zero_padding(image, 20.4, 1),
    "small_bilinear_shift": lambda image: shift_with_zero_padding(image, (1.7, -2.1), 1),
    "spline_shift": lambda image: shift_with_zero_padding(image, 20.4, 3),
    "small_spline_shift": lambda image: shift_with_zero_padding(image, (5.3, -4.6), 3),
    "unsigned_spline_shift": lambda image: shift_with_zero_padding(image, 20.4, 3).clip(0).round(),
    "fourier_shift": shift_in_fourier_space,
    "bilinear_rotation": lambda image: ndimage.rotate(image, 10, order=1, mode="grid-constant"),
    "spline_rotation": lambda image: ndimage.rotate(image, 35, order=3, mode="grid-constant"),
    "enlarged_border": lambda image: ndimage.zoom(np.pad(image, 10), 2, order=1),
    "white_border": lambda image: ndimage.shift(image, 20.4, order=1, mode="grid-constant", cval=65535),
    "nested_borders": lambda image: np.pad(np.pad(image, 6, constant_values=50), 10),
    "opposite_borders": lambda image: np.pad(image, 10, constant_values=(0, 250)),
    "mask": lambda image: image * (simulate_disc(40, shape=image.shape) > 0.5),
    "scale_bar": lambda image: fill_region(image, np.s_[110:114, 70:110], 65535),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_padding_is_excluded_from_statistics(name):
    image = simulate_counts(offset=500)
    expected = measure_array(image)[0]
    transformed = TRANSFORMS[name](image)
    actual, classes, filled = measure_array(transformed)
    assert actual.std == pytest.approx(expected.std, rel=0.15)
    assert actual.dark_level == pytest.approx(expected.dark_level, abs=5)
    assert filled.min() > (430 if name == "fourier_shift" else 470) and filled.max() < 800
    is_in_range = (transformed > 480) & (transformed < 800)
    assert np.mean(classes[is_in_range] == PixelClass.VALID) > 0.85
    assert actual.padding_fraction == np.mean(classes == PixelClass.PADDING)


@pytest.mark.parametrize(
    ("image", "value"),
    [
        (simulate_counts(), 0),
        (simulate_counts(), 105),
        (simulate_counts(offset=0), 0),
        (np.random.default_rng(0).poisson(simulate_photons() + 4).astype(np.float32), 0),
    ],
    ids=["below_background", "equal_to_background", "subtracted_offset", "photon_counts"],
)
def test_deskewed_wedges_are_masked_exactly(image, value):
    z, _, x = np.indices((12, *image.shape))
    is_padding = (x < 4 * z) | (x >= 4 * z + 80)
    _, classes, _ = measure_array(np.where(is_padding, value, image))
    assert (classes[is_padding] == PixelClass.PADDING).all()
    assert np.mean(classes[~is_padding] == PixelClass.VALID) > 0.99


def test_padding_value_may_differ_between_planes():
    planes = [np.pad(simulate_counts((64, 64), seed=index), [(index + 1, 30 - index), (0, 0)]) for index in range(20)]
    stack = np.stack([plane - 100 - 0.37 * index for index, plane in enumerate(planes)])
    np.testing.assert_array_equal(measure_array(stack)[1] == PixelClass.PADDING, np.equal(planes, 0))


def test_dropped_frame_is_padding():
    stack = fill_region(simulate_counts((3, 64, 64)), 1, 0)
    np.testing.assert_array_equal(measure_array(stack)[1] == PixelClass.PADDING, stack == 0)


@pytest.mark.parametrize("seed", range(3))
def test_measured_flat_regions_are_valid(seed):
    rng = np.random.default_rng(seed)
    photons, counts = simulate_photons(peak=1, seed=seed), simulate_counts(seed=seed)
    images = [gain * rng.poisson(peak * photons) for peak in (0.3, 3, 30, 3000) for gain in (1, 37)]
    images += [rng.poisson(1000 * simulate_disc(30)), np.stack([0 * counts, rng.poisson(photons)])]
    images += [np.maximum(counts - level, 0) for level in (100, 105, 110, 130)]
    images += [(counts / divisor).round() for divisor in (4, 8, 16)]
    images += [counts - 105, (counts - counts.mean()) / counts.std(), photons, 255.0 * (photons > 0.1)]
    assert [index for index, image in enumerate(images) if measure_array(image)[1].any()] == []
