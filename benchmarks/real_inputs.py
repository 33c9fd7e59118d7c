"""`widefield-2x` on real widefield images, against the SIM image of the same field of view."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tifffile

import resmatch_jax
from benchmarks.common import Table
from resmatch_jax.evaluation import metrics
from resmatch_jax.superres.evaluate import upsample_cubic

IMAGE_NAMES = ["mt 01", "mt 05", "mt 09", "factin 01", "factin 06", "factin 12", "er"]  # with their signal levels


def list_biosr_pairs(data_directory: Path) -> dict[str, tuple[Path, Path]]:
    """Return the paths of each widefield image and its SIM image."""
    pairs = {}
    for name in IMAGE_NAMES:
        structure, *level = name.split()
        directory = data_directory / "biosr-real" / structure
        pairs[name] = directory / f"{'_'.join(['widefield', *level])}.tif", directory / "sim.tif"
    return pairs


def compute_fitted_coverage(mean: np.ndarray, std: np.ndarray, truth: np.ndarray) -> float:
    """Return the coverage of the 95% interval, after the same gain and offset as for PSNR."""
    gain, offset = metrics.fit_affine(mean, truth)
    return metrics.compute_coverage(truth - gain * mean - offset, gain * std)


def generate_tables(arguments: Namespace) -> Iterator[Table]:
    model, scores = resmatch_jax.load(arguments.model or "widefield-2x"), []
    for input_path, sim_path in list_biosr_pairs(arguments.data).values():
        result, truth = model.predict(input_path), tifffile.imread(sim_path).astype(np.float32)
        psnrs = (metrics.range_invariant_psnr(x, truth) for x in (upsample_cubic(result.input.read(), 2), result.mean))
        scores.append([*psnrs, compute_fitted_coverage(result.mean, result.std, truth)])
    cubic_psnr, psnr, coverage = np.transpose([*scores, np.mean(scores, axis=0)])
    yield [
        ["", *IMAGE_NAMES, "mean"],
        ["cubic interpolation, dB", *(f"{value:.2f}" for value in cubic_psnr)],
        [f"`{model.name}`, dB", *(f"{value:.2f}" for value in psnr)],
        ["within its 95% interval", *(f"{value:.1%}" for value in coverage)],
    ]
