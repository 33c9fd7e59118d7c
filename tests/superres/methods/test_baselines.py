import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import ndimage, stats
from skimage import restoration

from resmatch_jax.optics.formation import compute_kernel_transfer
from resmatch_jax.superres.config import NetworkConfig
from resmatch_jax.superres.metadata import ModelMetadata
from resmatch_jax.superres.methods.base import Window
from resmatch_jax.superres.methods.esrgan import compute_relativistic_loss
from resmatch_jax.superres.methods.hvae import compute_gaussian_kl
from resmatch_jax.superres.methods.indi import IndiMethod
from resmatch_jax.superres.methods.registry import build_method
from resmatch_jax.superres.methods.richardson_lucy import deconvolve_richardson_lucy

FAST_COMPILE = {"xla_backend_optimization_level": 0}


def create_noisy_pairs(seed, count, size):
    rng = np.random.default_rng(seed)
    clean = ndimage.gaussian_filter(rng.normal(size=(count, size, size)), (0, 2, 2), mode="wrap")
    clean /= clean.std()
    return (clean + rng.normal(0, 0.7, clean.shape)).astype("f4"), clean.astype("f4")


@pytest.mark.parametrize("name", ["unet", "rcan", "esrgan", "indi", "hvae", "sifm", "richardson-lucy"])
def test_training_halves_the_error_on_a_held_out_tile(name):
    method = build_method(ModelMetadata(NetworkConfig(name, sampling_steps=2, widths=(8,), blocks=1), 1))
    params, optimizer = jax.jit(method.init, compiler_options=FAST_COMPILE)(jax.random.key(0)), optax.adam(0.01)

    @jax.jit
    def run_training_step(params, state, step, observed, target):
        keys = jax.random.split(jax.random.key(step), len(target))
        grads, _ = jax.grad(method.compute_loss, has_aux=True)(params, keys, observed, target, jnp.ones_like(target))
        updates, state = optimizer.update(grads, state)
        return optax.apply_updates(params, updates), state

    state = jax.jit(optimizer.init)(params)
    for step in range(150):
        params, state = run_training_step(params, state, step, *create_noisy_pairs(step + 1, 4, 16))

    (observed,), (truth,) = create_noisy_pairs(0, 1, 128)
    window = Window(observed, np.zeros(2, int), np.full(2, 128), jax.random.key(1), np.arange(4))
    samples = jax.jit(method.sample_posterior, static_argnums=2, compiler_options=FAST_COMPILE)(
        params, window, 2
    ).samples
    assert np.mean((samples.mean(0) - truth) ** 2) < 0.5 * np.mean((observed - truth) ** 2)
    assert (samples.std(0).mean() < 1e-5) == method.has_moments


def test_indi_matches_the_published_update_rule():
    class HalvingNetwork:
        def apply(self, variables, t, z, _):
            return -z / 2

    z = 1.0
    for t in (1, 0.75, 0.5, 0.25):
        z = 0.25 / t * (z / 2) + (1 - 0.25 / t) * z
    assert IndiMethod(HalvingNetwork(), 1, 4).predict_image({}, jnp.ones((1, 1, 1)), 4).item() == pytest.approx(z)


def test_richardson_lucy_matches_scikit_image_in_the_interior():
    image, kernel = np.random.default_rng(0).uniform(1, 2, (64, 64)), np.outer([1, 2, 1], [1, 2, 1]) / 16
    expected = restoration.richardson_lucy(image, kernel, 5, clip=False)
    transfer = compute_kernel_transfer(kernel, image.shape)
    np.testing.assert_allclose(
        deconvolve_richardson_lucy(image, transfer, 5)[16:48, 16:48], expected[16:48, 16:48], atol=1e-4
    )


def test_gaussian_kl_matches_numerical_integration():
    x = np.linspace(-12, 12, 4001)
    expected = stats.entropy(stats.norm.pdf(x, 0.5, 0.7), stats.norm.pdf(x, -1, 1.5))
    assert compute_gaussian_kl(0.5, np.log(0.7), -1, np.log(1.5)) == pytest.approx(expected, rel=1e-4)


def test_relativistic_loss_matches_the_closed_form():
    assert compute_relativistic_loss(jnp.full(3, 2.0), jnp.zeros(3)) == pytest.approx(np.log(1 + np.exp(-2)))
