"""The accuracy of `widefield-2x`, and the calibration of its σ and samples, on simulated BioSR test inputs."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import tifffile
from scipy import ndimage

import resmatch_jax
from benchmarks.common import Table
from resmatch_jax.evaluation import metrics
from resmatch_jax.superres.evaluate import upsample_cubic

STRUCTURES = ["ccp", "er", "factin", "mt"]
PHOTONS = [10, 100]
SMOOTHING_SIGMAS = np.arange(0.5, 4.1, 0.5)
TABLE_HEADER = ["", "PSNR, dB", "best smoothing, dB", "within the 95% interval", "ranking error of σ; of brightness"]
TABLE_HEADER += ["spread / error", "power / error's, by octave"]
MIN_OCTAVE_FRACTION = 0.02  # of the error's power, in an octave


def compute_octave_powers(plane: np.ndarray, octave_count: int = 8) -> np.ndarray:
    """Return the mean square in each frequency octave, from the highest. The last includes all lower ones."""
    frequency = np.hypot(np.fft.fftfreq(plane.shape[0])[:, None], np.fft.fftfreq(plane.shape[1]))
    octave = np.clip(-np.log2(np.maximum(2 * frequency, 1e-9)), 0, octave_count - 1).astype(int)
    return np.bincount(octave.ravel(), np.abs(np.fft.fft2(plane)).ravel() ** 2, octave_count) / plane.size**2


def _score_image(model: resmatch_jax.Model, observed: np.ndarray, truth: np.ndarray) -> dict[str, np.ndarray | float]:
    result, interpolated = model.predict(observed, samples=2), upsample_cubic(observed, 2)
    error = truth - result.mean
    return {
        "psnr": metrics.range_invariant_psnr(result.mean, truth),
        # The best width is chosen for each image, with its target.
        "smoothing": max(
            metrics.range_invariant_psnr(ndimage.gaussian_filter(interpolated, s), truth) for s in SMOOTHING_SIGMAS
        ),
        "coverage": metrics.compute_coverage(error, result.std),
        "rankings": np.array(metrics.compute_ause(error, result.std, result.mean)),
        "error": compute_octave_powers(error) / np.mean(error**2),
        # Between two samples, so that a bias that they share is not counted as variance.
        "sample": compute_octave_powers(result.samples[0] - result.samples[1]) / 2 / np.mean(error**2),
    }


def compute_table_row(name: str, model: resmatch_jax.Model, targets: Sequence[Path], photons: float) -> list[str]:
    image_scores = [
        _score_image(model, resmatch_jax.simulate(path, photons=photons), tifffile.imread(path)) for path in targets
    ]
    means = {key: np.mean([scores[key] for scores in image_scores], axis=0) for key in image_scores[0]}
    ratios = (means["sample"] / means["error"])[means["error"] >= MIN_OCTAVE_FRACTION]
    return [
        name,
        f"{means['psnr']:.2f}",
        f"{means['smoothing']:.2f}",
        f"{means['coverage']:.1%}",
        "; ".join(f"{ranking:.2f}" for ranking in means["rankings"]),
        f"{np.sqrt(means['sample'].sum()):.2f}",
        " ".join(f"{ratio:.2f}" for ratio in ratios),
    ]


def generate_tables(arguments: Namespace) -> Iterator[Table]:
    model, split = resmatch_jax.load(arguments.model or "widefield-2x"), "val" if arguments.model else "test"
    yield [
        TABLE_HEADER,
        *(
            compute_table_row(
                f"{name}, {photons} photons",
                model,
                sorted(arguments.data.glob(f"biosr-sim/{name}/{split}/*.tif")),
                photons,
            )
            for name in STRUCTURES
            for photons in PHOTONS
        ),
    ]
    noise = np.random.default_rng(0).normal(100, 1, (502, 502))
    yield [["input", "standard deviation of the mean"], ["white noise of 1", f"{model.predict(noise).mean.std():.3f}"]]
