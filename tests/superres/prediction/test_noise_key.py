import numpy as np

from resmatch_jax.data.image import Image
from resmatch_jax.superres.prediction.noise_key import derive_noise_key

PIXELS = np.random.default_rng(0).poisson(3, (40, 50))


def get_key(pixels, seed=0, plane_id=(0, 0, 0)):
    return tuple(derive_noise_key(seed, Image(pixels, "YX"), {}, plane_id))


def test_key_is_invariant_to_gain_offset_and_dtype():
    assert get_key(PIXELS.astype("u2")) == get_key(0.01 * PIXELS + 300)


def test_key_depends_on_seed_plane_and_content():
    hot_pixel = np.zeros_like(PIXELS)
    hot_pixel[5, 5] = 1000
    sparse_images = [np.roll(hot_pixel, shift) for shift in (0, 1, 700)]
    keys = [get_key(PIXELS), get_key(PIXELS, seed=1), get_key(PIXELS, plane_id=(1, 0, 0))]
    keys += map(get_key, [*sparse_images, PIXELS[::-1] + hot_pixel, PIXELS[:, ::-1] + hot_pixel])
    assert len(set(keys)) == len(keys)
