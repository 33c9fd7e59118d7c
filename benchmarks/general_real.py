"""The default model on real widefield images, against SIM. With `--model`, the W2S fields are the validation split.

The default's target is not the SIM image, so each method first gets the radial linear filter that suits it best.
"""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tifffile
from scipy import ndimage

import resmatch_jax
from benchmarks import reference_imaging as reference
from benchmarks.common import Table
from benchmarks.real_inputs import list_biosr_pairs
from resmatch_jax.evaluation.metrics import compute_coverage, fit_affine
from resmatch_jax.preprocessing.registration import register_images
from resmatch_jax.superres.evaluate import upsample_cubic


def read_image(path: Path) -> np.ndarray:
    return tifffile.imread(path).astype(np.float32)


def measure_filtered_gains(observed: np.ndarray, sim: np.ndarray, means: list[np.ndarray]) -> list[float]:
    """Return each mean's gain in dB over the interpolated input, after registration and the best radial filter."""
    offset = register_images(observed, sim).offset
    input_error, *errors = (
        reference.compute_radially_filtered_error(ndimage.shift(image, offset, mode="mirror"), sim)
        for image in (upsample_cubic(observed, 2), *means)
    )
    return [10 * np.log10(input_error / error) for error in errors]


def measure_repeat_coverage(result: resmatch_jax.Result, clean_mean: np.ndarray) -> float:
    """Return how often the 95% interval from one frame contains the result from 400, after high-pass and gain."""
    gain, _ = fit_affine(result.mean, clean_mean)
    error = reference.apply_high_pass(clean_mean) - gain * reference.apply_high_pass(result.mean)
    return compute_coverage(error, gain * result.std)


def generate_tables(arguments: Namespace) -> Iterator[Table]:
    models = resmatch_jax.load(arguments.model), resmatch_jax.load("widefield-2x")
    split, w2s_scores = "val" if arguments.model else "test", []
    for path in sorted(arguments.data.glob(f"w2s/input/{split}/*.tif")):
        observed, clean, sim = (
            read_image(arguments.data / "w2s" / kind / split / path.name) for kind in ("input", "clean", "target")
        )
        results = [model.predict(observed) for model in models]
        gains = measure_filtered_gains(observed, sim, [result.mean for result in results])
        w2s_scores.append([*gains, measure_repeat_coverage(results[0], models[0].predict(clean).mean)])
    biosr_gains = [
        measure_filtered_gains(read_image(path), read_image(sim_path), [model.predict(path).mean for model in models])
        for path, sim_path in list_biosr_pairs(arguments.data).values()
    ]

    def format_columns(scores: np.ndarray, specification: str) -> list[str]:
        return [f"{column.mean():{specification}} ({column.min():{specification}})" for column in scores.T]

    w2s = np.array(w2s_scores)
    yield [
        ["mean (worst field)", *(f"`{model.name}`" for model in models)],
        [f"W2S, {len(w2s)} fields: dB over the filtered input", *format_columns(w2s[:, :2], "+.2f")],
        [f"BioSR, {len(biosr_gains)} images: the same", *format_columns(np.array(biosr_gains), "+.2f")],
        ["W2S: one frame's 95% interval contains the result from 400", *format_columns(w2s[:, 2:], ".1%"), ""],
    ]
