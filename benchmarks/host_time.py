"""The host's CPU time in `predict` on 502² frames, with the device's program replaced by one that returns at once."""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np
import tifffile

import resmatch_jax
from benchmarks.common import print_results
from benchmarks.cpu_time import measure_min_cpu_seconds
from benchmarks.input_pipeline import generate_pairs
from resmatch_jax.runtime.device_map import DeviceMap

FRAME_COUNT, SAMPLE_COUNT = 32, 50


def stub_device_program() -> Any:
    """Return a patch under which every `DeviceMap` returns constant arrays of the correct shapes."""
    outputs: dict[Any, Any] = {}

    def get_stub(device_map: DeviceMap, stacked: Any) -> Callable[..., Any]:
        key = device_map, tuple(leaf.shape for leaf in jax.tree.leaves(stacked))
        if key not in outputs:
            shapes = jax.eval_shape(device_map.program, device_map._shared, stacked)
            outputs[key] = jax.tree.map(lambda spec: np.ones(spec.shape, spec.dtype), shapes)
        return lambda *_: outputs[key]

    return mock.patch.object(DeviceMap, "_get_executable", get_stub)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", nargs="+", default=["general-2x"])
    frames = np.stack(generate_pairs(FRAME_COUNT)[0]).astype(np.uint16)
    with stub_device_program(), tempfile.TemporaryDirectory() as directory:

        def write_results(model: resmatch_jax.Model, path: Path, **options: Any) -> None:
            with tempfile.TemporaryDirectory(dir=directory) as output_directory:
                resmatch_jax.predict(path, output_directory, model=model, **options)

        for name in parser.parse_args().model:
            model = resmatch_jax.load(name)
            for label, pixels, sample_count, divisor in (
                (f"per frame of {FRAME_COUNT}", frames, 0, FRAME_COUNT),
                (f"for {SAMPLE_COUNT} samples", frames[:1], SAMPLE_COUNT, 1),
            ):
                tifffile.imwrite(path := Path(directory, "input.tif"), pixels)
                options: dict[str, Any] = {"axes": "TYX", "samples": sample_count}
                calls = {
                    "in memory": partial(model.predict, pixels, **options),
                    "file to file": partial(write_results, model, path, **options),
                }
                milliseconds = {key: 1000 * measure_min_cpu_seconds(call, 5) / divisor for key, call in calls.items()}
                print_results(f"{name}, CPU-milliseconds {label}", milliseconds)


if __name__ == "__main__":
    main()
