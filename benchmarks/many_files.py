"""Time and peak memory of `predict` on a directory of small files, compared with the compiled program alone."""

import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import tifffile

import resmatch_jax
from benchmarks.common import build_argument_parser, measure_min_seconds, print_results
from resmatch_jax.optics.phantoms import generate_phantom_2d
from resmatch_jax.superres.methods.base import Window
from resmatch_jax.superres.prediction.predictor import build_posterior_program
from resmatch_jax.superres.prediction.window_program import IntensityScales


def measure_program_seconds(model: resmatch_jax.Model, size: int, call_count: int, is_concurrent: bool) -> float:
    """Return the mean time of the compiled program for the mean and σ of one `size`² image, without I/O."""
    window = Window(
        np.ones((size, size), np.float32), np.zeros(2, int), np.full(2, size), np.zeros(2, np.uint32), np.zeros(0, int)
    )
    item = window._replace(psf_fwhm=np.float32(0)), IntensityScales(*np.ones(4, np.float32))
    program = build_posterior_program(model.get_method(), model.params, None, "auto", 1, 1, is_concurrent)
    return (
        measure_min_seconds(lambda: sum(1 for _ in program([(None, item)] * call_count)), repeat_count=1) / call_count
    )


def main() -> None:
    parser = build_argument_parser(__doc__)
    parser.add_argument("--model")
    parser.add_argument("--files", type=int, default=1000)
    parser.add_argument("--side", type=int, default=128)
    options = parser.parse_args()
    model, rng = resmatch_jax.load(options.model), np.random.default_rng(0)
    photons = 50 * generate_phantom_2d(options.side)

    with tempfile.TemporaryDirectory(dir=".") as directory:
        paths = [Path(directory, f"{index}.tif") for index in range(options.files)]
        for path in paths:
            tifffile.imwrite(path, (100 + rng.poisson(photons)).astype(np.uint16))
        # The first tenth compiles the program, and sets the baseline for peak memory.
        resmatch_jax.predict(paths[: options.files // 10], Path(directory, "few"), model=model)
        peak_kilobytes = [resource.getrusage(resource.RUSAGE_SELF).ru_maxrss]
        start = time.perf_counter()
        resmatch_jax.predict(directory, Path(directory, "all"), model=model)
        seconds = time.perf_counter() - start
        peak_kilobytes.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)

    for name, is_concurrent in (("one call at a time", False), ("concurrent calls, as predict runs them", True)):
        compute_seconds = options.files * measure_program_seconds(
            model, options.side, options.files // 10, is_concurrent
        )
        print_results(
            f"{options.files} files, {name}",
            {"seconds": seconds, "compute": compute_seconds, "ratio": seconds / compute_seconds},
        )
    print_results("peak MB", {"after a tenth": peak_kilobytes[0] / 1024, "after all": peak_kilobytes[1] / 1024})


if __name__ == "__main__":
    main()
