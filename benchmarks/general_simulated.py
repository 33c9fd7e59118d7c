"""The default model on simulated inputs, against its defined target. Nothing is fitted.

With `--model`, the real specimens are those of the validation split.
"""

import itertools
from argparse import Namespace
from collections.abc import Iterator

import numpy as np
import tifffile

import resmatch_jax
from benchmarks import reference_imaging as reference
from benchmarks.common import Table
from resmatch_jax.evaluation.metrics import compute_coverage
from resmatch_jax.evaluation.sample_metrics import compute_box_coverage
from resmatch_jax.superres.evaluate import upsample_cubic

PSF_WIDTHS = (1.2, 2, 3, 5, 8)  # input pixels
PHOTON_COUNTS = (5, 40, 300)
SPECTRAL_SLOPES = (1.5, 2, 3)
BOX_SIZES = (4, 16, 64)
SAMPLE_COUNT = 8
_DISC_IMAGE_SIZE, _DISC_RADIUS, _SCORED_RADIUS, _TEXTURE_CONTRAST = 768, 340, 290, 0.3
_MARGIN = 32  # input pixels, which keep the periodic blur from wrapping


def measure_wiener_ratio(model: resmatch_jax.Model, slope: float, fwhm: float, photons: float) -> float:
    """Return the RMS error inside a textured disc, over that of the Wiener filter on the unbounded texture."""
    shape = (_DISC_IMAGE_SIZE,) * 2
    frequency = reference.compute_frequencies(shape)
    spectrum = (frequency > 0) * np.maximum(frequency, 1 / shape[0]) ** -slope
    spectrum *= (_TEXTURE_CONTRAST * photons) ** 2 / spectrum.mean()
    rng = np.random.default_rng([int(10 * slope), int(10 * fwhm), photons])
    texture = np.maximum(photons + reference.apply_filter(rng.standard_normal(shape), np.sqrt(spectrum)), 0)
    radius = np.hypot(*(np.indices(shape) - shape[0] / 2))
    observed, target = reference.simulate_pair(texture * (radius < _DISC_RADIUS), fwhm, "Airy", rng)
    error = model.predict(observed).mean - target
    observed, target = reference.simulate_pair(texture, fwhm, "Airy", rng)
    wiener_error = reference.apply_wiener_filter(observed, spectrum, photons, fwhm, "Airy") - target
    return float(np.linalg.norm(error[radius < _SCORED_RADIUS]) / np.linalg.norm(wiener_error[radius < _SCORED_RADIUS]))


def score_specimen(
    model: resmatch_jax.Model, specimen: np.ndarray, fwhm: float, photons: float, psf: str, seed: int
) -> list[float]:
    """Return the gain in dB over smoothing, without and with the PSF's width, the coverage, and the boxes' coverage."""
    specimen = specimen[: len(specimen) // 2 * 2, : specimen.shape[1] // 2 * 2].astype(float)
    specimen = np.maximum(specimen - np.percentile(specimen, 0.1), 0)
    padded = np.pad(specimen * photons / specimen.mean(), 2 * _MARGIN, "reflect")
    observed, target = reference.simulate_pair(padded, fwhm, psf, np.random.default_rng(seed))
    observed, target = observed[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN], target[(slice(2 * _MARGIN, -2 * _MARGIN),) * 2]
    result = model.predict(observed, samples=SAMPLE_COUNT)
    informed = model.predict(observed, pixel_size=1, psf_fwhm=fwhm)
    smoothing_error = reference.compute_min_smoothing_error(upsample_cubic(observed, 2), target)
    is_bright = target > np.median(target)
    return [
        *(10 * np.log10(smoothing_error / np.mean((x.mean - target) ** 2)) for x in (result, informed)),
        compute_coverage((target - result.mean)[is_bright], result.std[is_bright]),
        *(compute_box_coverage(result.samples, target, size) for size in BOX_SIZES),
    ]


def format_specimen_row(name: str, scores: np.ndarray) -> list[str]:
    """`scores` has shape (images, conditions, 6)."""
    gain, informed_gain, *coverages = scores.mean((0, 1))
    minima = scores[..., 0].mean(1).min(), scores[..., 0].min()
    return [name, *(f"{x:+.2f}" for x in (gain, *minima, informed_gain)), *(f"{x:.1%}" for x in coverages)]


def generate_tables(arguments: Namespace) -> Iterator[Table]:
    model = resmatch_jax.load(arguments.model)
    ratios = np.reshape(
        [measure_wiener_ratio(model, *case) for case in itertools.product(SPECTRAL_SLOPES, PSF_WIDTHS, PHOTON_COUNTS)],
        (len(SPECTRAL_SLOPES), len(PSF_WIDTHS), len(PHOTON_COUNTS)),
    )
    yield [
        ["RMS error / Wiener's: mean (max)", *(f"PSF {width:g} px" for width in PSF_WIDTHS), "all"],
        *(
            [f"slope {slope:g}", *(f"{x.mean():.3f} ({x.max():.3f})" for x in (*row, row))]
            for slope, row in zip(SPECTRAL_SLOPES, ratios, strict=True)
        ),
    ]

    paths = sorted(arguments.data.glob(f"specimens/{'val' if arguments.model else 'test'}/*.tif"))
    conditions = [
        *((width, photons, "Airy") for width in PSF_WIDTHS for photons in PHOTON_COUNTS),
        *((width, PHOTON_COUNTS[1], "Gaussian") for width in PSF_WIDTHS),
    ]
    scores = np.array(
        [
            [score_specimen(model, tifffile.imread(path), *condition, seed) for condition in conditions]
            for seed, path in enumerate(paths)
        ]
    )
    widths, photon_counts, psfs = map(np.array, zip(*conditions, strict=True))
    is_airy = psfs == "Airy"
    groups = {f"Airy PSF, {width:g} px": is_airy & (widths == width) for width in PSF_WIDTHS}
    groups |= {f"Airy PSF, {count} photons": is_airy & (photon_counts == count) for count in PHOTON_COUNTS}
    groups |= {"**Airy PSF, all**": is_airy, f"Gaussian PSF, {PHOTON_COUNTS[1]} photons": ~is_airy}
    header = ["", "dB over smoothing", "worst image", "worst case", "with `--psf-fwhm`", "95% interval"]
    yield [
        [*header, *(f"boxes of {size}" for size in BOX_SIZES)],
        *(format_specimen_row(name, scores[:, selection]) for name, selection in groups.items()),
    ]
