"""`fast`: an equivariant encoder for the posterior's moments, and guided flow matching for the residual x1 - μ."""

import dataclasses
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, PyTree

from resmatch_jax.flow.integrator import Solver, integrate_ode, step_euler
from resmatch_jax.flow.noise import sample_time_and_noise
from resmatch_jax.flow.paths import broadcast_time, interpolate_spherical_path
from resmatch_jax.inference.tiling import round_up
from resmatch_jax.networks import multiscale
from resmatch_jax.networks.equivariant_encoder import Encoding, EquivariantEncoder
from resmatch_jax.networks.residual_sampler import Guidance, ResidualSampler
from resmatch_jax.superres.methods.base import Objective, Posterior, TilingSpec, Window
from resmatch_jax.superres.methods.fast_losses import compute_encoder_loss, compute_velocity_loss
from resmatch_jax.superres.methods.residual_flow import ResidualFlowMethod

_MAX_RESIDUAL = 12  # in σ, for training
_MAX_DISTILLED_STEP_COUNT = 6
_TEACHER_STEP_COUNT = 3  # midpoint steps for each step of the student
_LOCAL_STD_DILATIONS = (1, 2, 4, 8, 16, 32)
_SAMPLER_HALO = 32  # input pixels; beyond them, a sample changes by less than 1e-3 of its range

LossResult = tuple[Array, dict[str, Array]]


@dataclass(frozen=True)
class FastMethod(ResidualFlowMethod):
    """Implements `Method`. The losses also take `psf_fwhm`: each example's PSF width in input pixels, or 0.

    Attributes:
        encoder: Computes the mean, σ and the residual's spectrum.
        sampler: The velocity of the residual.
        solver: The step function. Euler's method uses the distilled mean velocity; others, the instantaneous one.
        binning: `sample_posterior` averages blocks of this size first, and interpolates its results.
        std_floor: The fraction of the input's local standard deviation that is added to σ.
    """

    encoder: EquivariantEncoder
    sampler: ResidualSampler
    solver: Solver = step_euler
    binning: int = 1
    std_floor: float = 0.0
    is_equivariant: ClassVar = True

    @property
    def scale(self) -> int:
        return self.encoder.scale

    @property
    def alignment(self) -> int:
        return self.binning * self.encoder.alignment

    def get_tiling_spec(self, step_count: int) -> TilingSpec:
        halo = self.binning * (self.encoder.halo + (_SAMPLER_HALO if step_count else 0))
        return TilingSpec(repeat_factor=1, halo=round_up(halo, self.alignment), alignment=self.alignment)

    def get_objective(self, sampler_only: bool, sampler_fraction: float) -> Objective:
        if sampler_only:
            return Objective(self.compute_flow_loss, self.compute_distillation_loss, sampler_fraction, ("encoder",))
        return Objective(self.compute_loss, self.compute_flow_loss, sampler_fraction)

    def init(self, key: PRNGKeyArray) -> PyTree:
        encoder_key, sampler_key = jax.random.split(key)
        observed = jnp.zeros((1, self.alignment, self.alignment))
        encoding, variables = self.encoder.init_with_output(encoder_key, observed, jnp.zeros(1))
        return {"encoder": variables["params"], "sampler": self.sampler.init(sampler_key, encoding)["params"]}

    def _encode(
        self, params: PyTree, observed: Array, psf_fwhm: Any = 0.0, valid_mask: Array | None = None
    ) -> Encoding:
        psf_fwhm = jnp.broadcast_to(psf_fwhm, len(observed))
        return self.encoder.apply({"params": params["encoder"]}, observed, psf_fwhm, valid_mask)  # type: ignore[return-value]

    def _apply_sampler(self, params: PyTree, method: str, *arguments: Any) -> Any:
        return self.sampler.apply({"params": params["sampler"]}, *arguments, method=method)

    def compute_loss(
        self, params: PyTree, keys: PRNGKeyArray, observed: Array, target: Array, weight: Array, psf_fwhm: Any = 0.0
    ) -> LossResult:
        """Return the encoder's loss."""
        return compute_encoder_loss(self._encode(params, observed, psf_fwhm), observed, target, weight)

    def _sample_endpoints(
        self, params: PyTree, keys: PRNGKeyArray, observed: Array, target: Array, weight: Array, psf_fwhm: Any
    ) -> tuple[Guidance, Array, Array, Array]:
        """Return the guidance, a uniform variate for each example, and the path's endpoints: noise and residual."""
        encoding = jax.lax.stop_gradient(self._encode(params, observed, psf_fwhm))
        guidance = self._apply_sampler(params, "compute_guidance", encoding)
        uniform, white_noise = sample_time_and_noise(keys, target.shape[1:])
        limit = _MAX_RESIDUAL * encoding.std
        residual = jnp.clip(target - encoding.mean, -limit, limit) * weight
        return guidance, uniform, multiscale.scale_bands(white_noise, guidance.band_stds, None), residual

    def compute_flow_loss(
        self, params: PyTree, keys: PRNGKeyArray, observed: Array, target: Array, weight: Array, psf_fwhm: Any = 0.0
    ) -> LossResult:
        """Return the flow-matching loss of the instantaneous velocity."""
        guidance, uniform, noise, residual = self._sample_endpoints(params, keys, observed, target, weight, psf_fwhm)
        t = (uniform + jnp.sqrt(uniform)) / 2  # the velocity is small at early times
        x_t, velocity = interpolate_spherical_path(t, noise, residual)
        predicted = self._apply_sampler(params, "compute_velocity", t, x_t, guidance, jnp.zeros_like(t))
        loss = compute_velocity_loss(predicted - velocity, guidance, weight)
        return loss, {"flow": loss}

    def compute_distillation_loss(
        self, params: PyTree, keys: PRNGKeyArray, observed: Array, target: Array, weight: Array, psf_fwhm: Any = 0.0
    ) -> LossResult:
        """Return the error of one Euler step of the sampler, against a finer integration of its own velocity."""
        guidance, uniform, noise, residual = self._sample_endpoints(params, keys, observed, target, weight, psf_fwhm)
        step_count = jax.vmap(
            lambda key: jax.random.randint(jax.random.fold_in(key, 1), (), 1, _MAX_DISTILLED_STEP_COUNT + 1)
        )(keys)
        step_size, step_index = 1 / (step_count + 1), jnp.floor(uniform * step_count)
        t = (step_index + 1) * step_size
        start_time = jnp.where(step_index == 0, 0, t)  # the first step also covers the interval that has no call
        x_start, _ = interpolate_spherical_path(start_time, noise, residual)
        teacher_params, teacher_guidance = jax.lax.stop_gradient((params, guidance))
        half_step = (t + step_size - start_time) / (2 * _TEACHER_STEP_COUNT)

        def advance_half_step(index: Array, states: tuple[Array, Array]) -> tuple[Array, Array]:
            """Evaluate one stage of the midpoint method, so that the network is compiled only once."""
            x_base, x = states
            arguments = start_time + index * half_step, x, teacher_guidance, jnp.zeros_like(t)
            velocity = self._apply_sampler(teacher_params, "compute_velocity", *arguments)
            x = x_base + (1 + index % 2) * broadcast_time(half_step, x) * velocity
            return jnp.where(index % 2, x, x_base), x

        x_end, _ = jax.lax.fori_loop(0, 2 * _TEACHER_STEP_COUNT, advance_half_step, (x_start, x_start))
        predicted = self._apply_sampler(params, "compute_velocity", t, x_start, guidance, step_size)
        loss = compute_velocity_loss(predicted - (x_end - x_start) / broadcast_time(step_size, x_end), guidance, weight)
        return loss, {"distillation": loss}

    def predict_mean(self, params: PyTree, key: PRNGKeyArray, observed: Array) -> Array:
        return self._encode(params, observed).mean

    def sample_posterior(self, params: PyTree, window: Window, step_count: int) -> Posterior:
        if self.binning > 1:
            return self._sample_binned_posterior(params, window, step_count)
        valid_mask = self._compute_valid_mask(window)
        encoding = self._encode(params, window.observed[None], window.psf_fwhm, valid_mask)
        guidance = self._apply_sampler(params, "compute_guidance", encoding, valid_mask)
        times, step_size = self._plan_steps(self.solver, step_count)

        def compute_velocity(t: Array, x: Array) -> Array:
            arguments = jnp.full(1, t), x, guidance, jnp.full(1, step_size), valid_mask
            return self._apply_sampler(params, "compute_velocity", *arguments)

        def transport_noise(white_noise: Array) -> Array:
            x0 = multiscale.scale_bands(white_noise, guidance.band_stds, valid_mask)
            return encoding.mean + integrate_ode(compute_velocity, x0, times, self.solver)

        std = encoding.std
        if self.std_floor:
            local_std = multiscale.compute_local_std(window.observed[None], _LOCAL_STD_DILATIONS, valid_mask)
            std += self.std_floor * multiscale.upsample_linear(local_std, self.scale, valid_mask, centered=False)
        return Posterior(self._draw_samples(window, transport_noise), encoding.mean[0], std[0])

    def _sample_binned_posterior(self, params: PyTree, window: Window, step_count: int) -> Posterior:
        factor = self.binning
        binned_window = window._replace(
            observed=multiscale.pool_average(window.observed[None], factor)[0],
            origin=window.origin // factor,
            extent=-(-window.extent // factor),
            psf_fwhm=window.psf_fwhm / factor,
        )
        samples, mean, std = dataclasses.replace(self, binning=1).sample_posterior(params, binned_window, step_count)
        assert mean is not None and std is not None
        origin = self.scale * (factor - 1) / 2  # the result pixel on which the first block is centered
        images = jnp.concatenate([mean[None], jnp.log(std)[None], samples])
        images = multiscale.upsample_cubic(images, factor, origin, self._compute_valid_mask(window))
        return Posterior(images[2:], images[0], jnp.exp(images[1]))

    def velocity(self, params: PyTree, t: Array, x_t: Array, observed: Array) -> Array:
        """Return the residual's flow in image space, in which each band of x_t - t·μ has the amplitude 1 - t + t²·σ.

        So v(0, x0, y) = μ - x0, as on the linear path. The bands overlap, so this field approximates the sampler.
        """
        observed, padded = self._pad_to_alignment(observed, x_t)
        encoding = self._encode(params, observed)
        guidance = self._apply_sampler(params, "compute_guidance", encoding)
        time, stds = broadcast_time(t, x_t), guidance.band_stds
        amplitudes = [1 - time + time**2 * std for std in stds]
        ratios = [std / amplitude for std, amplitude in zip(stds, amplitudes, strict=True)]
        growth_rates = [(2 * time * std - 1) / amplitude for std, amplitude in zip(stds, amplitudes, strict=True)]
        deviation = padded - time * encoding.mean
        residual = multiscale.scale_bands(deviation, ratios, None)
        residual_velocity = self._apply_sampler(params, "compute_velocity", t, residual, guidance, jnp.zeros_like(t))
        velocity = (
            encoding.mean
            + multiscale.scale_bands(deviation, growth_rates, None)
            + multiscale.scale_bands(residual_velocity, [1 / ratio for ratio in ratios], None)
        )
        return velocity[:, : x_t.shape[1], : x_t.shape[2]]
