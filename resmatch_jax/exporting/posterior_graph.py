"""The ONNX graph of a model's posterior mean and σ, verified against JAX."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime

from resmatch_jax.exporting.onnx_converter import convert_function
from resmatch_jax.superres.demo import example_pair
from resmatch_jax.superres.model import Model
from resmatch_jax.superres.posterior import sample_posterior

INPUT_NAME, OUTPUT_NAME = "raw", "posterior"
MAX_RELATIVE_ERROR = 1e-3  # of the mean's range
_EXAMPLE_SIZE = 256


class PosteriorGraph(NamedTuple):
    """A serialized ONNX model with one test case.

    Attributes:
        content: The content of the .onnx file.
        test_input: A simulated image, of shape (1, 1, h, w).
        test_output: Its mean and σ as JAX computes them, of shape (1, 2, H, W).
        tolerance: The absolute difference from `test_output` that a runtime may have.
    """

    content: bytes
    test_input: np.ndarray
    test_output: np.ndarray
    tolerance: float


def build_posterior_graph(model: Model, size: int, psf_fwhm_pixels: float | None) -> PosteriorGraph:
    """Convert `sample_posterior` for inputs of `size`² pixels, and check the graph with onnxruntime."""

    def compute_moments(model: Model, raw: jax.Array) -> jax.Array:
        key = jax.random.key(0)  # unused without samples
        posterior = sample_posterior(model, key, raw[0], 0, psf_fwhm_pixels=psf_fwhm_pixels, precision="float32")
        return jnp.stack([posterior.mean, posterior.std])

    graph = convert_function(functools.partial(compute_moments, model), (1, size, size), INPUT_NAME, OUTPUT_NAME)
    content, test_input = graph.SerializeToString(), _simulate_test_image(model, size)[None, None]
    test_output = np.asarray(jax.jit(compute_moments)(model, test_input[0]))[None]
    tolerance = MAX_RELATIVE_ERROR * float(np.ptp(test_output[0, 0]))
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    error = abs(session.run(None, {INPUT_NAME: test_input})[0] - test_output).max()
    if not error <= tolerance:
        raise RuntimeError(f"The ONNX graph of {model} differs from JAX by {error:.3g}, more than {tolerance:.3g}.")
    return PosteriorGraph(content, test_input, test_output, tolerance)


def _simulate_test_image(model: Model, size: int) -> np.ndarray:
    """Return a simulated cell, in the units of the training inputs if the model has fixed units."""
    image = example_pair(side=2 * _EXAMPLE_SIZE)[0].read()
    start = max(_EXAMPLE_SIZE - size, 0) // 2
    image = np.pad(image, (0, max(size - _EXAMPLE_SIZE, 0)), "reflect")[start : start + size, start : start + size]
    if units := model.description.units:
        image = (image - image.mean()) / image.std() * np.mean(units.input_stds) + np.mean(units.input_means)
    return image.astype(np.float32, order="C")
