import jax
import numpy as np
import optax
import pytest

from resmatch_jax.superres.config import NetworkConfig
from resmatch_jax.superres.metadata import ModelMetadata
from resmatch_jax.superres.methods.base import Window
from resmatch_jax.superres.methods.registry import build_method


def create_random_method(scale):
    method = build_method(ModelMetadata(NetworkConfig(widths=(4, 4), flow_width=4), scale))
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(method.init, jax.random.key(0))
    return method, jax.tree.map(lambda leaf: rng.normal(0, 0.1, leaf.shape).astype("f4"), shapes)


@pytest.mark.parametrize("scale", [1, 3])
def test_any_weights_are_equivariant_to_gain_and_offset(scale):
    method, params = create_random_method(scale)

    @jax.jit
    def sample_posterior(observed):
        window = Window(observed, np.zeros(2, int), np.array([16, 32]), jax.random.key(0), np.arange(1))
        return method.sample_posterior(params, window, 1)

    observed = np.random.default_rng(1).normal(size=(16, 32)).astype("f4")
    expected, actual = sample_posterior(observed), sample_posterior(300 * observed - 1000)
    assert actual.samples.shape == (1, 16 * scale, 32 * scale)
    np.testing.assert_allclose((actual.mean + 1000) / 300, expected.mean, atol=1e-4)
    np.testing.assert_allclose((actual.samples + 1000) / 300, expected.samples, atol=1e-3)
    np.testing.assert_allclose(actual.std / 300, expected.std, rtol=1e-3)


def test_distillation_trains_the_step_embedding_and_not_the_encoder():
    method, params = create_random_method(1)
    observed, target = np.random.default_rng(1).normal(size=(2, 1, 16, 16)).astype("f4")
    keys = jax.random.split(jax.random.key(0), 1)
    compute_gradient = jax.jit(jax.grad(method.compute_distillation_loss, has_aux=True))
    gradient, _ = compute_gradient(params, keys, observed, target, np.ones_like(target))
    assert optax.tree.norm(gradient["encoder"]) == 0 and gradient["sampler"]["step_embedding"].any()
