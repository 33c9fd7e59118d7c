"""The peak memory of `resmatch train` on many pairs of 502² and 1004², which are hard links to a few float32 TIFFs.

Run it in a new process for each `--pairs`. The library treats every link as a separate image.
"""

import argparse
import copy
import os
import resource
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.common import print_results
from benchmarks.input_pipeline import PAIR_COUNT, generate_pairs, link_copies, write_images
from resmatch_jax import cli
from resmatch_jax.data.image import Image
from resmatch_jax.datasets import pairs


def memoize_measurements() -> Any:
    """Return a patch that measures each distinct file once. Every pair retains a separate copy of the statistics."""
    measure_pair, measurements = pairs._measure_pair, {}

    def measure_once(observed: Image, *arguments: Any) -> Any:
        if (inode := os.stat(observed.source).st_ino) not in measurements:
            measurements[inode] = measure_pair(observed, *arguments)
        return copy.deepcopy(measurements[inode])

    return mock.patch.object(pairs, "_measure_pair", measure_once)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=1000)
    parser.add_argument("--steps", type=int, default=40, help="about 30 fill the default cache")
    parser.add_argument("--memoize", action="store_true", help="measure each distinct file only once, to save time")
    arguments, train_arguments = parser.parse_known_args()
    if arguments.memoize:
        memoize_measurements().start()
    with tempfile.TemporaryDirectory() as directory:
        for kind, images in zip(("input", "target"), generate_pairs(PAIR_COUNT), strict=True):
            link_copies(write_images(Path(directory, kind), images, "tif"), arguments.pairs)
        options = ["--data", directory, "--out", f"{directory}/run", "--steps", str(arguments.steps)]
        cli.main(["train", *options, "--validations", "1", *train_arguments])
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print_results(f"{arguments.pairs} pairs", {"peak GB": peak_gigabytes, "CPU-seconds": time.process_time()})


if __name__ == "__main__":
    main()
