"""Writes a simulated 90×1024×1024 stack at z ratio 4.76: reflections of one 256² tile, with independent noise.

python benchmarks/isotropic/large_stack.py large.tif
/usr/bin/time -v resmatch isotropic large.tif --out large
"""

import sys

import numpy as np

from resmatch_jax.data.writers import write_image
from resmatch_jax.isotropic.demo import CAMERA_OFFSET, READ_NOISE, simulate_stack

if __name__ == "__main__":
    tile, _ = simulate_stack((90, 256, 256), ratio=4.76, photons=30_000)
    photons = np.pad((tile.read() - CAMERA_OFFSET).clip(0) / 100, ((0, 0), (0, 768), (0, 768)), "symmetric")
    rng = np.random.default_rng(0)
    stack = np.stack([rng.poisson(plane) + rng.normal(CAMERA_OFFSET, READ_NOISE, plane.shape) for plane in photons])
    write_image(sys.argv[1], stack, "ZYX", tile.voxel_size, dtype="uint16")
