import numpy as np
from scipy import ndimage

from resmatch_jax.data.files import open_image
from resmatch_jax.preprocessing.intensity import measure_channels


def simulate_photons(shape=(128, 128), peak=200.0, sigma=1.5, seed=0):
    """Return noise-free Gaussian spots whose maximum is `peak`."""
    rng = np.random.default_rng(seed)
    points = (rng.random(shape) < 0.007) * rng.uniform(0.5, 1, shape)
    blurred = ndimage.gaussian_filter(points, sigma, axes=(-2, -1))
    return blurred * peak / blurred.max()


def simulate_counts(shape=(128, 128), offset=100.0, seed=0, extra_photons=0.0, **spot_options):
    """Return spots on a background of 5 photons, with shot noise and a read noise of 2, as whole float32 counts."""
    rng = np.random.default_rng(seed)
    photons = simulate_photons(shape, seed=seed, **spot_options) + extra_photons + 5
    return (offset + rng.poisson(photons) + rng.normal(0, 2, shape)).round().astype(np.float32)


def simulate_disc(radius, sigma=1.5, shape=(128, 128)):
    y, x = np.indices(shape)
    return ndimage.gaussian_filter((np.hypot(y - shape[0] / 2, x - shape[1] / 2) < radius) * 1.0, sigma)


def measure_array(pixels):
    """Return the statistics of a YX or ZYX array, and the classes and filled values of its pixels."""
    image = open_image(pixels, axes="ZYX"[-pixels.ndim :])
    (statistics,) = measure_channels(image)
    blocks = [statistics.read_block(image, plane) for plane in image.planes()]
    classes, filled = (np.reshape([getattr(b, name) for b in blocks], pixels.shape) for name in ("classes", "filled"))
    return statistics, classes, filled
