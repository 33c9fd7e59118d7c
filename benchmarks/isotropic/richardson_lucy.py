"""Scores 3D Richardson–Lucy with the true PSF, at the iteration count and smoothing that maximize the PSNR.

    python benchmarks/isotropic/richardson_lucy.py DIRECTORY

In its favor, it also gets the true background and read noise, and a specimen that extends beyond the faces.
"""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import tifffile
from scipy import ndimage
from stacks import Z_RATIO

from resmatch_jax.evaluation.metrics import psnr
from resmatch_jax.optics.forward_operator import build_forward_operator

ITERATION_COUNTS = (5, 10, 20, 40, 80, 160, 320, 640)
SIGMAS = (0, 0.5, 0.75, 0.9, 1.06, 1.25)


def main(directory: Path) -> None:
    stack, truth, psf = (tifffile.imread(directory / f"{name}.tif") for name in ("stack", "truth", "psf"))
    has_noise = directory.name in ("simulated", "development")
    offset, pedestal = (100.0, 4.0) if has_noise else (float(truth.min()), 1e-3)
    operator = build_forward_operator(psf, Z_RATIO * np.arange(len(stack)), truth.shape)
    counts = jnp.maximum(operator.pad_planes(stack) - offset + pedestal, 0)
    sensitivity = operator.adjoint(jnp.broadcast_to(operator.valid_mask, counts.shape))
    sensitivity = jnp.maximum(sensitivity, 0.01 * sensitivity.max())

    @jax.jit
    def update_specimen(x: jax.Array, counts: jax.Array, sensitivity: jax.Array) -> jax.Array:
        ratio = counts / (jnp.maximum(operator.forward(x), 0) + pedestal)
        return jnp.maximum(x * (1 + operator.adjoint(operator.valid_mask * (ratio - 1)) / sensitivity), 1e-6)

    x, scores = jnp.full(operator.specimen_shape, stack.mean() - offset), {}
    for iteration in range(1, max(ITERATION_COUNTS) + 1):
        x = update_specimen(x, counts, sensitivity)
        if iteration in ITERATION_COUNTS:
            volume = np.asarray(operator.crop_volume(x, truth.shape)) + offset
            scores |= {(iteration, sigma): psnr(ndimage.gaussian_filter(volume, sigma), truth) for sigma in SIGMAS}
    iteration, sigma = max(scores, key=scores.__getitem__)
    print(f"{directory.name}: {scores[iteration, sigma]:.2f} dB at {iteration} iterations and σ = {sigma}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
