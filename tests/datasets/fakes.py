"""Synthetic pairs of input and target images."""

import numpy as np
from scipy import ndimage


def create_pair(seed, scale=2, offset=(0, 0), size=64):
    target = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(size * scale,) * 2), 1.2 * scale)
    positions = scale * np.mgrid[:size, :size] + np.reshape(offset, (2, 1, 1))
    return ndimage.map_coordinates(target, positions, mode="mirror").astype("f4"), target.astype("f4")
