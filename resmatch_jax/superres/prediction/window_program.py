"""The pure function from one window of raw pixels to its posterior, which every way of predicting calls."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import flax.errors
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from resmatch_jax.errors import UserError
from resmatch_jax.inference.calibration import Calibration
from resmatch_jax.inference.tiling import Region, Tile, plan_inner_tiles, plan_tiles, read_window
from resmatch_jax.runtime.precision import use_matmul_precision
from resmatch_jax.superres.metadata import ModelMetadata
from resmatch_jax.superres.methods.base import Method, Posterior, TilingSpec, Window


class IntensityScales(NamedTuple):
    """The scalars of the input's and the result's `Normalization`."""

    input_offset: Any
    input_scale: Any
    result_offset: Any
    result_scale: Any


def predict_window(
    method: Method,
    params: PyTree,
    window: Window,
    scales: IntensityScales,
    step_count: int,
    calibration: Calibration | None,
    precision: str,
) -> Posterior:
    """Standardize a window, sample its posterior, calibrate it, and convert it to the result's units.

    Args:
        method: The model's method.
        params: The model's weights.
        window: Its `observed` pixels are in the input's units.
        scales: The standardization of the input and of the result.
        step_count: The number of solver steps per sample.
        calibration: The correction of σ, if any. The samples of an equivariant method are rescaled with it.
        precision: "auto", "float32" or "bfloat16".
    """
    observed = (window.observed - scales.input_offset) / jnp.where(scales.input_scale > 0, scales.input_scale, jnp.inf)
    try:
        with use_matmul_precision(precision):
            samples, mean, std = method.sample_posterior(params, window._replace(observed=observed), step_count)
    except (flax.errors.ScopeParamShapeError, flax.errors.ScopeParamNotFoundError) as error:
        raise UserError("The model's weights do not fit its model.json. Copy both from the same run.") from error
    if mean is None or std is None:
        return Posterior(samples * scales.result_scale + scales.result_offset)
    if calibration:
        samples = calibration.scale_samples(samples, mean, std) if method.is_equivariant else samples
        std = calibration(std)
    samples, mean = (image * scales.result_scale + scales.result_offset for image in (samples, mean))
    return Posterior(samples, mean, std * scales.result_scale)


def plan_plane_tiles(
    metadata: ModelMetadata, tiling: TilingSpec, plane_shape: Sequence[int], window_shape: Sequence[int]
) -> list[Tile]:
    """Return the tiles of an input plane, in the pixels that the network reads."""
    shape = [size * tiling.repeat_factor for size in plane_shape]
    if metadata.is_imported:
        return plan_inner_tiles(shape, window_shape[0], tiling.halo)
    return plan_tiles(shape, window_shape, [tiling.halo] * 2, edge_halo=bool(tiling.fixed_window_size))


def read_network_window(
    metadata: ModelMetadata,
    tiling: TilingSpec,
    read_region: Callable[[Region], np.ndarray],
    shape: Sequence[int],
    window: Region,
) -> np.ndarray:
    """Read `window` of an array of `shape`, after nearest-neighbor upsampling and with reflection padding."""
    factor = tiling.repeat_factor
    if metadata.is_imported:
        # The authors pad after upsampling, which shifts the 2×2 blocks in the padding by one pixel. Networks that
        # this package trains have never seen shifted blocks, so their input is padded before upsampling.
        upsampled_shape = [factor * size for size in shape]
        return read_window(functools.partial(_read_upsampled, read_region, factor), upsampled_shape, window)
    return _read_upsampled(functools.partial(read_window, read_region, shape), factor, window)


def _read_upsampled(read_region: Callable[[Region], np.ndarray], factor: int, region: Region) -> np.ndarray:
    block = read_region(tuple(slice(bounds.start // factor, -(-bounds.stop // factor)) for bounds in region))
    if factor == 1:
        return block
    return block[
        np.ix_(*(np.arange(bounds.start, bounds.stop) // factor - bounds.start // factor for bounds in region))
    ]
