import math

import numpy as np
import pytest
from scipy import ndimage

from tests.isotropic.fakes import sample_array


def simulate_spots(heights):
    rng = np.random.default_rng(0)
    points = np.zeros((12, 128, 128))
    for index, height in enumerate(heights):
        points[6, 10 + 26 * (index // 5), 10 + 26 * (index % 5)] = height
    return 100.0 + rng.poisson(5 + 35 * ndimage.gaussian_filter(points, (1, 1.5, 1.5)))


def test_objects_above_a_gap_in_brightness_are_excluded():
    sample = sample_array(simulate_spots([*np.linspace(100, 300, 20), 3000, 30_000]))
    assert sample.bright_object_threshold == pytest.approx(700, rel=0.15)
    assert sample.camera.scale * sample.blocks[0].values.max() < 500


@pytest.mark.parametrize("heights", [np.geomspace(100, 30_000, 22), [30_000], []], ids=["continuous", "one", "none"])
def test_ordinary_specimens_have_no_exceptional_objects(heights):
    assert sample_array(simulate_spots(heights)).bright_object_threshold == math.inf
