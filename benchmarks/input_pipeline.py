"""The rate at which the input pipeline puts training crops on the device, without a network. Targets are 128²."""

import itertools
import os
import shutil
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import jax
import numpy as np
import tifffile

import resmatch_jax
from benchmarks.common import build_argument_parser, print_results
from resmatch_jax.optics.phantoms import generate_phantom_2d
from resmatch_jax.runtime.sharding import shard_batch
from resmatch_jax.superres.fitting.task import make_task
from resmatch_jax.superres.methods.registry import build_method
from resmatch_jax.superres.train import load_training_data, resolve_config
from resmatch_jax.training.loop import create_batch_iterator

BATCH_SIZE = 16
WARMUP_STEP_COUNT = 10  # these fill the cache
PAIR_COUNT = 8
COMPRESSED_COPY_COUNT = 12


def generate_pairs(count: int) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return float32 inputs of 502² and their targets of 1004², none of which has invalid pixels."""
    rng, phantom = np.random.default_rng(0), 1000 * generate_phantom_2d(1004)
    specimens = [np.roll(phantom, 100 * index, axis=0) + 10 for index in range(count)]
    return (
        [rng.poisson(specimen[::2, ::2]).astype(np.float32) for specimen in specimens],
        [rng.normal(specimen, 2).astype(np.float32) for specimen in specimens],
    )


def write_images(directory: Path, images: list[np.ndarray], extension: str, compression: str | None = None) -> Path:
    directory.mkdir(parents=True)
    for index, image in enumerate(images):
        if extension == "zarr":
            resmatch_jax.write_image(directory / f"{index}.zarr", image, "YX")
        else:
            tifffile.imwrite(directory / f"{index}.tif", image, compression=compression)
    return directory


def link_copies(directory: Path, total_count: int) -> Path:
    """Add hard links to the images in `directory`, named by consecutive numbers, until it has `total_count`."""
    originals = sorted(directory.iterdir(), key=lambda path: int(path.stem))
    for index in range(len(originals), total_count):
        original = originals[index % len(originals)]
        if original.is_dir():
            shutil.copytree(original, original.with_stem(str(index)), copy_function=os.link)
        else:
            os.link(original, original.with_stem(str(index)))
    return directory


def measure_crop_rate(preset: str, inputs: Any, targets: Any, step_count: int, **settings: Any) -> dict[str, float]:
    config = resolve_config(preset, {"batch_size": BATCH_SIZE, "patch": 64} | settings, None)
    data = load_training_data(inputs, targets, None, config, None, None)
    task = make_task(build_method(data.metadata), data, config, params=None)
    with closing(create_batch_iterator(task.get_batch, 0, task.reader_thread_count)) as batches:
        for batch in itertools.islice(batches, WARMUP_STEP_COUNT):
            shard_batch(batch)
        start, cpu_start = time.perf_counter(), time.process_time()
        for batch in itertools.islice(batches, step_count):
            jax.block_until_ready(shard_batch(batch))
        seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    crop_count = step_count * BATCH_SIZE
    return {"crops per second": crop_count / seconds, "crops per CPU-second": crop_count / cpu_seconds}


def main() -> None:
    parser = build_argument_parser(__doc__)
    parser.add_argument("--steps", type=int, default=300)
    step_count = parser.parse_args().steps
    inputs, targets = generate_pairs(PAIR_COUNT)
    for name, preset, observed in (
        ("pairs from memory, paper", "paper", inputs),
        ("pairs from memory, augmented", "fast", inputs),
        ("targets alone", "fast", None),
        ("targets alone, resampled to random pixel sizes", "widefield-2x", None),
    ):
        print_results(name, measure_crop_rate(preset, observed, targets, step_count))

    defective_inputs = [image.copy() for image in inputs]
    for image in defective_inputs:
        image[250, 250] = 60_000
    for name, observed, extension, compression in (
        ("uncompressed TIFF", inputs, "tif", None),
        ("uncompressed TIFF with hot pixels", defective_inputs, "tif", None),
        ("Deflate TIFF", inputs, "tif", "zlib"),
        ("Zarr", inputs, "zarr", None),
    ):
        # The copies exceed the readers' caches of decoded pages and chunks, so most crops require decoding.
        is_compressed = bool(compression) or extension == "zarr"
        copy_count = COMPRESSED_COPY_COUNT if is_compressed else 1
        with tempfile.TemporaryDirectory() as directory:
            paths = [
                link_copies(
                    write_images(Path(directory, kind), images, extension, compression), copy_count * PAIR_COUNT
                )
                for kind, images in (("input", observed), ("target", targets))
            ]
            rates = measure_crop_rate("fast", *paths, step_count // (20 if is_compressed else 1) + 1, cache_gigabytes=0)
        print_results(f"pairs streamed from {name}", rates)


if __name__ == "__main__":
    main()
