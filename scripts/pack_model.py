"""Copy a trained model into the package, with weights small enough to ship.

Usage: python scripts/pack_model.py RUN_DIRECTORY NAME [STD_FLOOR]
"""

import dataclasses
import sys

import numpy as np
from flax import traverse_util

import resmatch_jax
from resmatch_jax.artifacts.model_directory import SHIPPED_MODELS_DIRECTORY

MIN_QUANTIZED_SIZE = 30_000  # the hidden 3×3 kernels, which hold most of the weights
STEPS_PER_STD = 64


def quantize_weights(weights: np.ndarray) -> np.ndarray:
    """Round to float16, and a large kernel also to a uniform grid, which compresses to about 11 bits per weight."""
    if weights.size >= MIN_QUANTIZED_SIZE and weights.any():
        step = 2 ** np.floor(np.log2(weights.std() / STEPS_PER_STD))
        weights = np.round(weights / step) * step
    return weights.astype(np.float16)


def main() -> None:
    run_directory, name, *std_floors = sys.argv[1:]
    model, directory = resmatch_jax.load(run_directory), SHIPPED_MODELS_DIRECTORY / name
    if std_floors:
        model = resmatch_jax.Model(dataclasses.replace(model.description, std_floor=float(std_floors[0])), model.params)
    model.save(directory)
    arrays = traverse_util.flatten_dict(model.params, sep="/")
    np.savez_compressed(directory / "weights.npz", **{key: quantize_weights(array) for key, array in arrays.items()})


if __name__ == "__main__":
    main()
