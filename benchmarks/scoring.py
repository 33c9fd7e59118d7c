"""Measure the CPU time of PSNR and MicroMS-SSIM on ten 1004² images, against the `microssim` package.

OMP_NUM_THREADS=1 python -m benchmarks.scoring --data DIR
"""

import time
from collections.abc import Callable

import numpy as np
from microssim import MicroMS3IM
from scipy import ndimage

from benchmarks.common import build_argument_parser, print_results
from resmatch_jax.data.files import find_images, open_image
from resmatch_jax.evaluation.metrics import range_invariant_psnr
from resmatch_jax.evaluation.micro_ssim import SCALE_WEIGHTS, micro_ms_ssim

ScoringFunction = Callable[[np.ndarray, np.ndarray], list[float]]


def score_with_resmatch(predictions: np.ndarray, targets: np.ndarray) -> list[float]:
    return micro_ms_ssim(list(predictions), list(targets))


def score_with_microssim(predictions: np.ndarray, targets: np.ndarray) -> list[float]:
    metric = MicroMS3IM().fit(targets, predictions)
    return [float(metric.score(g, p, betas=SCALE_WEIGHTS)) for p, g in zip(predictions, targets, strict=True)]


def time_scoring(
    score_images: ScoringFunction, predictions: np.ndarray, targets: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return the CPU seconds and the scores, after a warm-up call. Both sides use our PSNR."""
    score_images(predictions[:2, :64, :64], targets[:2, :64, :64])
    start = time.process_time()
    scores = [score_images(predictions, targets), list(map(range_invariant_psnr, predictions, targets))]
    return time.process_time() - start, np.array(scores)


def main() -> None:
    directory = build_argument_parser(__doc__).parse_args().data / "biosr-sim"
    paths = find_images([directory / "mt" / "test", directory / "factin" / "test"])
    targets, rng = np.stack([open_image(path).read() for path in paths]), np.random.default_rng(0)
    noise = 0.1 * targets.std() * rng.standard_normal(targets.shape, np.float32)
    predictions = ndimage.gaussian_filter(targets + noise, (0, 1.5, 1.5))  # simulated restorations
    seconds, scores = time_scoring(score_with_resmatch, predictions, targets)
    peer_seconds, peer_scores = time_scoring(score_with_microssim, predictions, targets)
    timings = {"shape": targets.shape, "cpu_seconds": seconds, "microssim_cpu_seconds": peer_seconds}
    agreement = {"micro_ms_ssim": scores[0].mean(), "largest_difference": np.abs(scores - peer_scores).max()}
    print_results("scoring", timings | {"speedup": peer_seconds / seconds} | agreement)


if __name__ == "__main__":
    main()
