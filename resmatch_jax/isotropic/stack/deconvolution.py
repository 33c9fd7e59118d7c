"""Richardson–Lucy deconvolution of acquired planes onto cubic voxels."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import ndimage

from resmatch_jax.isotropic.stack.noise_model import Camera
from resmatch_jax.isotropic.stack.planes import Planes
from resmatch_jax.optics.forward_operator import ForwardOperator, build_forward_operator
from resmatch_jax.preprocessing.invalid_pixels import PixelClass

_MIN_DENSITY = 1e-7
_MIN_ITERATION_COUNT = 4


def deconvolve_planes(
    planes: Planes, psf: Float[np.ndarray, "z y x"], camera: Camera, iteration_count: int
) -> Float[np.ndarray, "z y x"]:
    """Estimate the specimen from normalized `planes`. Saturated voxels are lower bounds; other invalid ones are unused.

    Args:
        planes: the acquired planes.
        psf: the PSF, on cubic voxels.
        camera: the noise of `planes`.
        iteration_count: the number of accelerated iterations.

    Returns:
        The specimen's density, of shape `planes.volume_shape`.
    """
    return np.asarray(_run_deconvolution(planes, psf, camera, iteration_count, None)[0])


def select_iteration_count(
    planes: Planes, psf: Float[np.ndarray, "z y x"], camera: Camera, max_iteration_count: int, seed: int
) -> int:
    """Select the iteration count of `deconvolve_planes` by cross-validation.

    Adding a sample of the camera's noise to `planes`, and subtracting it, gives two stacks with independent noise. One
    is fitted for `max_iteration_count` iterations, and the other scores each iteration.

    Returns:
        The iteration count, which may be up to twice `max_iteration_count`.
    """
    noise_std = np.sqrt(camera.compute_variance(ndimage.uniform_filter(planes.values, (1, 3, 3))))
    noise = noise_std * np.random.default_rng(seed).standard_normal(planes.values.shape, np.float32)
    training_planes, validation_stack = planes.replace_values(planes.values + noise / 2), planes.values - 2 * noise
    best_iteration = int(_run_deconvolution(training_planes, psf, camera, max_iteration_count, validation_stack)[1])
    # The specimen keeps improving after its image has converged. On simulated stacks, sparse and dense, bright and
    # dim, its error is lowest after about twice as many iterations.
    return max(2 * best_iteration, _MIN_ITERATION_COUNT)


def _run_deconvolution(
    planes: Planes, psf: np.ndarray, camera: Camera, iteration_count: int, validation_stack: np.ndarray | None
) -> tuple[Array, Array]:
    # The pedestal makes dark pixels positive, so that their read noise can be modeled as Poisson noise.
    pedestal = 3 * camera.read_noise + 0.01
    # The initial specimen is smooth, because its noise would persist. It is not constant, because a PSF shorter than
    # the plane spacing leaves the voxels between planes unconstrained.
    smoothed = np.maximum(ndimage.gaussian_filter(planes.values, (0, 2, 2)), pedestal / 10)
    return _iterate_richardson_lucy(
        build_forward_operator(psf, planes.depths, planes.volume_shape),
        planes.values,
        planes.classes if planes.has_invalid_voxels else None,
        planes.interpolate_volume(smoothed, order=1),
        pedestal,
        iteration_count,
        validation_stack,
    )


@jax.jit
def _iterate_richardson_lucy(
    operator: ForwardOperator,
    stack: Array,
    classes: Array | None,
    initial_specimen: Array,
    pedestal: float,
    iteration_count: int,
    validation_stack: Array | None,
) -> tuple[Float[Array, "z y x"], Array]:
    """Run Richardson–Lucy with Nesterov momentum, under which n iterations match about n²/8 plain ones.

    Returns the specimen, and the iteration whose image was closest to `validation_stack`.
    """
    counts = jnp.maximum(operator.pad_planes(stack) + pedestal, 0)
    weights, is_saturated = operator.valid_mask, None
    if classes is not None:
        padded_classes = operator.pad_planes(classes)
        is_saturated = padded_classes == PixelClass.SATURATED
        weights *= (padded_classes == PixelClass.VALID) | is_saturated
    sensitivity = operator.adjoint(jnp.broadcast_to(weights, counts.shape))
    step_size = 1 / jnp.maximum(sensitivity, 0.02 * sensitivity.max() + _MIN_DENSITY**2)

    def update_state(i: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        current, previous, best_iteration, min_error = state
        extrapolated = jnp.maximum(current + i / (i + 3) * (current - previous), 0.2 * current)
        image = jnp.maximum(operator.forward(extrapolated), 0)
        if validation_stack is not None:
            squared_errors = (image[:, : stack.shape[1], : stack.shape[2]] - validation_stack) ** 2
            error = jnp.mean(squared_errors, where=None if classes is None else classes == PixelClass.VALID)
            best_iteration, min_error = jnp.where(error < min_error, i, best_iteration), jnp.minimum(error, min_error)
        residual = counts / (image + pedestal) - 1
        if is_saturated is not None:
            residual = jnp.where(is_saturated, jnp.maximum(residual, 0), residual)
        gradient = operator.adjoint(weights * residual)
        return jnp.maximum(extrapolated * (1 + step_size * gradient), _MIN_DENSITY), current, best_iteration, min_error

    specimen = operator.pad_volume(initial_specimen)
    initial_state = (specimen, specimen, jnp.int32(0), jnp.inf)
    specimen, _, best_iteration, _ = jax.lax.fori_loop(0, iteration_count, update_state, initial_state)
    return operator.crop_volume(specimen, initial_specimen.shape), best_iteration
