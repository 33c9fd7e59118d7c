import numpy as np
import pytest

import resmatch_jax
from resmatch_jax.napari_plugin.regions import measure_region

SAMPLES = np.random.default_rng(0).normal(size=(5, 100, 120))
MEAN = SAMPLES.mean(0)


def make_box(top, left, bottom, right):
    return np.array([[top, left], [top, right], [bottom, right], [bottom, left]])


def test_rectangle_is_clipped_to_the_plane_and_has_the_interval_of_its_samples():
    measurement = measure_region(make_box(-7, 9.5, 4.2, 500), "rectangle", MEAN, SAMPLES)
    assert measurement.pixel_count == 5 * 110
    assert measurement.intensity == pytest.approx(MEAN[:5, 10:].mean())
    expected = resmatch_jax.compute_prediction_interval(SAMPLES[:, :5, 10:].mean((1, 2)))
    assert measurement.interval == pytest.approx(expected)


def test_ellipse_has_its_area():
    measurement = measure_region(make_box(10, 10, 70, 110), "ellipse", MEAN, None)
    assert measurement.pixel_count == pytest.approx(np.pi * 30 * 50, rel=0.01)


def test_one_sample_gives_no_interval():
    assert measure_region(make_box(0.5, 0.5, 9, 9), "polygon", MEAN, SAMPLES[:1]).interval is None


@pytest.mark.parametrize(
    ("box", "shape_type"), [((1, 1, 9, 9), "path"), ((-9, -9, -1, -1), "rectangle"), ((3, 3, 3, 3), "ellipse")]
)
def test_shape_without_pixels_is_not_measured(box, shape_type):
    assert measure_region(make_box(*box), shape_type, MEAN, SAMPLES) is None
