"""Posterior sampling as a pure function, for use under JAX's transformations."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from resmatch_jax.errors import UserError
from resmatch_jax.flow.integrator import SOLVERS, Solver
from resmatch_jax.inference.tiling import round_up, scale_region
from resmatch_jax.preprocessing.intensity import DARK_BLOCK_SIZE, DARK_PERCENTILE, compute_block_means
from resmatch_jax.superres.methods.base import Method, Posterior, Window
from resmatch_jax.superres.model import Model, resolve_predict_options
from resmatch_jax.superres.prediction.input_validation import choose_binning, validate_psf_fwhm
from resmatch_jax.superres.prediction.postprocessing import compute_intensity_gain
from resmatch_jax.superres.prediction.window_program import (
    IntensityScales,
    plan_plane_tiles,
    predict_window,
    read_network_window,
)


class PosteriorSamples(NamedTuple):
    """The posterior of one plane, in the result's units."""

    mean: Float[Array, "H W"]
    std: Float[Array, "H W"]
    samples: Float[Array, "sample_count H W"]


jax.export.register_namedtuple_serialization(PosteriorSamples, serialized_name="resmatch_jax.PosteriorSamples")


def compute_intensity_scales(model: Model, observed: Float[ArrayLike, "h w"]) -> IntensityScales:
    """Return the standardization that a model's network expects, as `Model.velocity` needs it.

    Args:
        model: The model.
        observed: One plane, in the file's units.

    Returns:
        Scalars such that the network reads `(observed - input_offset) / input_scale`, and its result `x` stands for
        `x * result_scale + result_offset`.
    """
    if units := model.description.units:
        return IntensityScales(units.input.offset, units.input.scale, units.target.offset, units.target.scale)
    observed = jnp.asarray(observed, jnp.float32)
    if model.get_method("auto").is_equivariant:  # any standardization gives the same result, and this one is cheap
        offset, scale = jax.lax.stop_gradient((observed.mean(), observed.std()))
    else:
        offset = jnp.percentile(compute_block_means(observed, DARK_BLOCK_SIZE), DARK_PERCENTILE)  # type: ignore[arg-type]
        scale = observed.clip(*jnp.percentile(observed, jnp.array([0.01, 99.99]), method="nearest")).std()
    return IntensityScales(offset, scale, offset, scale)


def sample_posterior(
    model: Model,
    key: PRNGKeyArray,
    observed: Float[ArrayLike, "h w"],
    sample_count: int = 1,
    step_count: int | None = None,
    solver: str | Solver = "euler",
    *,
    psf_fwhm_pixels: float | None = None,
    moment_sample_count: int = 50,
    precision: str = "auto",
) -> PosteriorSamples:
    """Compute the posterior's mean and calibrated standard deviation, and draw samples.

    The function is pure, so it works under `jit`, `vmap`, `grad`, `pmap`, `shard_map` and `jax.export`. The arguments
    after `observed` are static. Unlike `Model.predict`, it does not validate the image or search for invalid pixels.

    Args:
        model: The result of `load` or `train`. It is a pytree whose leaves are the weights.
        key: The PRNG key of the samples.
        observed: One plane of any size, in the file's units. Use `jax.vmap` for a batch.
        sample_count: The number of samples, which may be 0.
        step_count: The number of solver steps per sample. The default is the model's.
        solver: "euler", "heun", or a function `step(velocity, t, x, dt)` that returns the state at `t + dt`, where
            `velocity(t, x)` has the shape of `x`.
        psf_fwhm_pixels: The PSF's width in input pixels, if it is known and the model accepts it.
        moment_sample_count: For a model without a mean and σ of its own, the number of samples that estimate them.
        precision: "auto", "float32" or "bfloat16".

    Returns:
        `mean` and `std` of shape (H, W) = (scale·h, scale·w), and `samples` of shape (sample_count, H, W), in the
        result's units.
    """
    options = resolve_predict_options(
        samples=sample_count, steps=step_count, moment_samples=moment_sample_count, precision=precision
    )
    observed, metadata = jnp.asarray(observed, jnp.float32), model.description
    if observed.ndim != 2 or not observed.size:
        raise UserError(f"observed must have shape (h, w), got {observed.shape}. Use jax.vmap for a batch.")
    if not callable(solver) and solver not in SOLVERS:
        raise UserError(f"solver must be one of {', '.join(SOLVERS)} or a step function, got {solver!r}.")
    psf_fwhm = validate_psf_fwhm(metadata, psf_fwhm_pixels, "psf_fwhm_pixels")
    method: Any = model.get_method(precision, choose_binning(psf_fwhm))
    if solver != "euler":
        method = dataclasses.replace(method, solver=solver if callable(solver) else SOLVERS[solver])

    scales = compute_intensity_scales(model, observed)
    drawn_count = sample_count if method.has_moments else max(sample_count, moment_sample_count)
    window = Window(observed, np.zeros(2, int), np.array(observed.shape), key, jnp.arange(drawn_count), psf_fwhm)  # type: ignore[arg-type]
    step_count = options.steps or metadata.network.sampling_steps
    samples, mean, std = _predict_plane(model, method, window, scales, step_count, precision)
    if mean is None or std is None:
        mean, std = samples[:moment_sample_count].mean(0), samples[:moment_sample_count].std(0, ddof=1)
        std = metadata.calibration.apply_in_units(std, scales.result_scale) if metadata.calibration else std
    samples = samples[:sample_count]
    if not metadata.units and not method.is_equivariant:
        input_mean, result_mean = observed.mean(), mean.mean()
        gain = compute_intensity_gain(input_mean, result_mean, scales.input_offset, scales.input_scale)
        mean, samples = (gain * (image - result_mean) + input_mean for image in (mean, samples))
    return PosteriorSamples(mean, std, samples)


def _predict_plane(
    model: Model, method: Method, plane: Window, scales: IntensityScales, step_count: int, precision: str
) -> Posterior:
    """Predict a plane as one window or, if the network needs a fixed size, as a sequence of tiles."""
    metadata, tiling, plane_shape = model.description, method.get_tiling_spec(step_count), plane.observed.shape
    window_shape = [
        tiling.fixed_window_size or round_up(tiling.repeat_factor * size, tiling.alignment) for size in plane_shape
    ]
    tiles = plan_plane_tiles(metadata, tiling, plane_shape, window_shape)
    origins = np.array([[bounds.start for bounds in tile.window] for tile in tiles])
    # Reading an array of indices gives the source of each row and column of each window.
    row_indices, column_indices = (
        np.stack(
            [
                read_network_window(metadata, tiling, np.arange(size).__getitem__, [size], (tile.window[axis],))
                for tile in tiles
            ]
        )
        for axis, size in enumerate(plane_shape)
    )

    def predict_tile(arguments: tuple[Array, Array, Array]) -> Posterior:
        rows, columns, origin = arguments
        extent = tiling.repeat_factor * plane.extent - origin
        window = plane._replace(observed=plane.observed[rows][:, columns], origin=origin, extent=extent)
        return predict_window(method, model.params, window, scales, step_count, metadata.calibration, precision)

    def assemble_tiles(results: Array) -> Array:
        network_scale = metadata.scale // tiling.repeat_factor
        rows: dict[int, list[Array]] = {}
        for tile, result in zip(tiles, results, strict=True):
            core = result[..., *scale_region(tile.core_in_window, network_scale)]
            rows.setdefault(tile.core[0].start, []).append(core)
        return jnp.concatenate([jnp.concatenate(row, axis=-1) for row in rows.values()], axis=-2)

    return jax.tree.map(assemble_tiles, jax.lax.map(predict_tile, (row_indices, column_indices, origins)))
