"""`jit(vmap(sample_posterior))` against `Model.predict`: the difference of their mean and σ, and their times."""

import argparse
from functools import partial

import jax
import numpy as np

import resmatch_jax
from benchmarks.common import print_results
from benchmarks.cpu_time import measure_min_cpu_seconds
from benchmarks.input_pipeline import generate_pairs


def compare_with_predict(model: resmatch_jax.Model, images: np.ndarray, sample_count: int, repeat_count: int) -> None:
    sample_batch = jax.jit(jax.vmap(partial(resmatch_jax.sample_posterior, sample_count=sample_count), (None, 0, 0)))
    device_model, keys = jax.device_put(model), jax.random.split(jax.random.key(0), len(images))
    results = {}
    calls = {
        "jit(vmap)": lambda: results.update(batch=jax.device_get(sample_batch(device_model, keys, images))),
        "predict": lambda: results.update(single=[model.predict(image, samples=sample_count) for image in images]),
    }
    cpu_seconds = {name: measure_min_cpu_seconds(call, repeat_count) for name, call in calls.items()}
    differences = {
        name: max(
            abs(actual - getattr(expected, name)).max() / np.ptp(expected.mean)
            for actual, expected in zip(getattr(results["batch"], name), results["single"], strict=True)
        )
        for name in ("mean", "std")
    }
    label = f"{model.name}, {len(images)} images of {images.shape[1]}², {sample_count} samples"
    print_results(label, {"CPU-seconds": cpu_seconds, "largest difference / range": differences})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="default: general-2x")
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--sizes", type=int, nargs="+", default=[128, 502])
    parser.add_argument("--samples", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    model, images = resmatch_jax.load(arguments.model), np.stack(generate_pairs(arguments.batch_size)[0])
    for size in arguments.sizes:
        compare_with_predict(model, images[:, :size, :size], arguments.samples, arguments.repeats)


if __name__ == "__main__":
    main()
