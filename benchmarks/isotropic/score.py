"""Scores the output of `resmatch isotropic DIRECTORY/stack.tif --out RESULT` on every voxel, with no affine fit.

python benchmarks/isotropic/score.py DIRECTORY RESULT
"""

import sys
from pathlib import Path

import numpy as np
import tifffile

from resmatch_jax.evaluation.metrics import compute_ause, compute_coverage, psnr, ssim


def format_scores(volume: np.ndarray, std: np.ndarray, truth: np.ndarray) -> str:
    error, is_bright = volume - truth, truth > truth.min() + 0.05 * np.ptp(truth)
    std_ause, brightness_ause = compute_ause(error, std, volume)
    return (
        f"{psnr(volume, truth):.2f} dB, SSIM {ssim(volume, truth):.4f}; "
        f"within 1.96σ: {compute_coverage(error, std):.1%} of "
        f"all voxels, {compute_coverage(error[is_bright], std[is_bright]):.1%} of bright voxels; AUSE "
        f"{std_ause:.3f} by σ, {brightness_ause:.3f} by brightness"
    )


if __name__ == "__main__":
    directory, result = map(Path, sys.argv[1:])
    paths = (result / "stack_isotropic.tif", result / "stack_isotropic_std.tif", directory / "truth.tif")
    print(f"{result.name}:", format_scores(*map(tifffile.imread, paths)))
