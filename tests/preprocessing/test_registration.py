import numpy as np
import pytest
import tifffile

from resmatch_jax.preprocessing.registration import register_images
from tests.preprocessing.fakes import simulate_counts, simulate_disc


def test_biosr_input_pixels_are_centered_on_even_target_pixels(real_data_directory):
    observed, target = (
        tifffile.imread(real_data_directory / "biosr-real/mt" / name) for name in ("widefield_01.tif", "sim.tif")
    )
    assert register_images(observed.astype("f4"), target.astype("f4")).offset == pytest.approx((0, 0), abs=0.1)


def test_shared_mask_does_not_affect_registration():
    image, valid_mask = simulate_counts(offset=2000), simulate_disc(45) > 0.5
    observed, shifted, unrelated = (
        plane * valid_mask for plane in (image, np.roll(image, (2, -1), (0, 1)), simulate_counts(offset=2000, seed=1))
    )
    assert register_images(observed, shifted, valid_mask, valid_mask).offset == pytest.approx((2, -1), abs=0.05)
    registration = register_images(observed, unrelated, valid_mask, valid_mask)
    assert registration.correlation < registration.significance_threshold
