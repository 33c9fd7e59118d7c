"""`widefield-2x` on four of the paper's test fields, beside the authors' results. Do not choose designs by it."""

from argparse import Namespace
from collections.abc import Iterator

import numpy as np
import tifffile

import resmatch_jax
from benchmarks.common import Table
from benchmarks.real_inputs import compute_fitted_coverage
from resmatch_jax.evaluation.backbones import load_backbone
from resmatch_jax.evaluation.lpips import Lpips
from resmatch_jax.evaluation.metrics import fit_affine, range_invariant_psnr
from resmatch_jax.evaluation.protocol import normalize_min_max, split_into_crops
from resmatch_jax.superres.evaluate import upsample_cubic

SUBSET_NAMES = ["ccp", "er", "factin", "mt_noisy"]
KINDS = ["input", "target", "authors_mean", "authors_sample"]


def clip_highlights(image: np.ndarray) -> np.ndarray:
    return np.minimum(image, np.percentile(image, 99.9))


def quantize_to_8_bits(sample: np.ndarray, mean: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Round to 8 bits, like the published images: LPIPS stretches each crop, and would magnify finer levels."""
    gain, offset = fit_affine(clip_highlights(mean), truth)
    return np.round(gain * clip_highlights(sample) + offset).clip(0, 255)


def generate_tables(arguments: Namespace) -> Iterator[Table]:
    model, columns = resmatch_jax.load(arguments.model or "widefield-2x"), []
    lpips = Lpips(load_backbone("vgg16"))
    for subset in SUBSET_NAMES:
        observed, truth, authors_mean, authors_sample = (
            tifffile.imread(arguments.data / "published" / kind / f"{subset}.tif").astype(np.float32) for kind in KINDS
        )
        result = model.predict(observed, samples=1)
        means, has_signal = (
            (upsample_cubic(observed, 2), authors_mean, result.mean),
            split_into_crops(truth).max((1, 2)) > 0,
        )
        images = (truth, authors_sample, quantize_to_8_bits(result.samples[0], result.mean, truth))
        crops = [normalize_min_max(split_into_crops(image)[has_signal]) for image in images]
        columns.append(
            [
                subset,
                *(f"{range_invariant_psnr(clip_highlights(mean), truth):.2f}" for mean in means),
                f"{compute_fitted_coverage(clip_highlights(result.mean), result.std, truth):.1%}",
                *(f"{value:.3f}" for value in lpips(*crops).mean(1)),
            ]
        )
    names = ["", "cubic interpolation, dB", "the authors' model for that structure, mean of 50, dB"]
    names += [f"`{model.name}`, dB", "within its 95% interval"]
    names += ["VGG16 LPIPS of the authors' sample", "VGG16 LPIPS of our sample"]
    yield list(zip(names, *columns, strict=True))
