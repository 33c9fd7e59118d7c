"""Synthetic stacks for the tests of the 3D workflow."""

import numpy as np
from scipy import signal

from resmatch_jax.isotropic.stack.noise_model import Camera
from resmatch_jax.isotropic.stack.statistics import sample_channels
from resmatch_jax.isotropic.stack.validation import open_validated_stack
from resmatch_jax.optics.phantoms import ObjectDensities, generate_phantom_3d

EMPTY_STACK = open_validated_stack(np.zeros((10, 48, 48)), "ZYX", (0.4, 0.1, 0.1))
LOW_NOISE_CAMERA = Camera(0, 1, 1e-5, 1e-3)
DEFECTS = ("deskewed", "zero_border", "dropped_plane", "hot_pixels", "aggregate", "saturated")


def simulate_noisy_stack(psf, width=96):
    """Return 24 planes, 4 pixels apart, with a peak of 400 photons on an offset of 100."""
    rng = np.random.default_rng(0)
    density = generate_phantom_3d(rng, (93, width, width), ObjectDensities(30, 20, 300))
    blurred = signal.fftconvolve(density, psf.astype("f4"), "same")[::4].clip(0)
    return (rng.poisson(400 * blurred / blurred.max()) + rng.normal(100, 2, blurred.shape)).astype(np.float32)


def add_defect(stack, name):
    """Return a copy of a ZYX `stack` with one of `DEFECTS`."""
    z, y, x = np.indices(stack.shape)
    aggregate = 30_000 * np.exp(-((z - 5) ** 2 + (y - 12) ** 2 + (x - 12) ** 2) / 5)
    return {
        "deskewed": stack * np.clip(np.minimum(x - 1.3 * z, stack.shape[2] + 1.3 * (z - len(stack)) - x), 0, 1),
        "zero_border": stack * ((y >= 8) & (x >= 8)),
        "dropped_plane": stack * (z != 4),
        "hot_pixels": np.where((y % 40 == 12) & (x == 12), 4000, stack),
        "aggregate": stack + np.random.default_rng(0).poisson(aggregate),
        "saturated": np.minimum(stack, np.percentile(stack, 99.7)),
    }[name].astype(np.float32)


def sample_array(stack):
    """Return the `ChannelSample` of a ZYX array whose planes are 4 pixels apart."""
    return sample_channels(open_validated_stack(stack, "ZYX", (4, 1, 1)))[0]


def raise_interrupt(*arguments, **keywords):
    raise KeyboardInterrupt
