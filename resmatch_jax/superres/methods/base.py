"""The interface between a super-resolution method and training or prediction."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple, Protocol

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, PyTree

from resmatch_jax.flow.integrator import Solver

# (params, keys, observed, target, weight) → (loss, metrics), as `Method.compute_loss`.
PairLoss = Callable[..., tuple[Array, dict[str, Array]]]


class Window(NamedTuple):
    """The input of one call of `Method.sample_posterior`."""

    observed: Float[Array, "h w"]  # standardized
    origin: Int[Array, " 2"]  # the position of its first pixel in the plane
    extent: Int[Array, " 2"]  # the number of the plane's pixels from the origin to the edge
    key: PRNGKeyArray  # of the seed and the plane
    sample_indices: Int[Array, " k"]
    psf_fwhm: Float[ArrayLike, ""] = 0.0  # in input pixels; 0 if unknown


class Posterior(NamedTuple):
    """Standardized results. If `mean` and `std` are None, they are computed from the samples."""

    samples: Float[Array, "k H W"]
    mean: Float[Array, "H W"] | None = None
    std: Float[Array, "H W"] | None = None


class TilingSpec(NamedTuple):
    """How a plane is tiled, in the pixels that the network reads."""

    repeat_factor: int  # each input pixel is first repeated this many times along each axis
    halo: int
    alignment: int
    fixed_window_size: int | None = None  # a size that the weights depend on; the halo then extends beyond the image


class Objective(NamedTuple):
    """What a training run minimizes."""

    loss: PairLoss
    auxiliary_loss: PairLoss | None = None  # an expensive term, computed on every second example
    auxiliary_fraction: float = 0.0  # the last fraction of the budget, in which that term is added
    frozen_names: tuple[str, ...] = ()  # top-level keys of the parameters


class Method(Protocol):
    """A network with its loss and its sampler. Arrays are standardized, and `observed` is on the input's grid."""

    has_moments: ClassVar[bool]  # it computes the mean and σ without samples
    is_iterative: ClassVar[bool]  # its results depend on the step count
    is_equivariant: ClassVar[bool]  # its results do not depend on the standardization, and keep the local intensity
    mean_needs_sampler: ClassVar[bool]  # the sampler's settings may change its mean
    centers_on_mean: ClassVar[bool]  # it standardizes pairs by their mean, as the paper does, not by their dark level
    expects_upsampled_input: ClassVar[bool]  # its authors' code takes inputs whose pixels are repeated already
    cpu_batch_pixels: ClassVar[int | None]  # target pixels in a CPU's microbatch; None for the whole batch

    @property
    def scale(self) -> int:
        """The ratio of the result's size to the input's."""

    @property
    def solver(self) -> Solver:
        """The step function of its sampler."""

    def get_calibration_crop_limits(self) -> tuple[int, int]:
        """Return the default number of calibration crops, and their size in input pixels."""

    def get_patch_size(self, requested_size: int | None) -> int:
        """Return the size of a training crop in input pixels: the default, or a valid size near the requested one."""

    def get_tiling_spec(self, step_count: int) -> TilingSpec:
        """Return the tiling for samples of `step_count` steps; for 0, that of the mean and σ."""

    def get_objective(self, sampler_only: bool, sampler_fraction: float) -> Objective:
        """Return the losses of a run. See `train` and `Config.sampler_fraction`."""

    def init(self, key: PRNGKeyArray) -> PyTree:
        """Return random initial parameters."""

    def compute_loss(
        self, params: PyTree, keys: PRNGKeyArray, observed: Array, target: Array, weight: Array
    ) -> tuple[Array, dict[str, Array]]:
        """Return a batch's scalar loss and metrics.

        Args:
            params: The parameters.
            keys: One key for each example, of shape (n,).
            observed: Inputs, of shape (n, h, w).
            target: Targets, of shape (n, H, W).
            weight: Of shape (n, H, W); 0 on invalid pixels and 1 elsewhere.
        """

    def predict_mean(self, params: PyTree, key: PRNGKeyArray, observed: Array) -> Array:
        """Return the posterior mean (n, H, W) of inputs (n, h, w), from one call of the network."""

    def sample_posterior(self, params: PyTree, window: Window, step_count: int) -> Posterior:
        """Return the samples that `window.sample_indices` names, and the moments if the method has them."""

    def velocity(self, params: PyTree, t: Array, x_t: Array, observed: Array) -> Array:
        """Return the field that transports N(0, I) at t = 0 to the posterior at t = 1.

        `t` has shape (n,), `x_t` has shape (n, H, W), and `observed` may be on either grid.
        """


def compute_weighted_mean(values: Float[Array, "n h w"], weight: Float[Array, "n h w"]) -> Float[Array, " n"]:
    """Return each example's weighted mean, or 0 for an example without valid pixels."""
    return (values * weight).sum((1, 2)) / jnp.maximum(weight.sum((1, 2)), 1)
