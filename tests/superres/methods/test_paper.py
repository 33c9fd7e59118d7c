import jax
import jax.numpy as jnp
import numpy as np
import pytest

from resmatch_jax import sample_posterior
from resmatch_jax.preprocessing.intensity import Normalization
from resmatch_jax.superres import metadata
from resmatch_jax.superres.config import NetworkConfig
from resmatch_jax.superres.methods import registry
from resmatch_jax.superres.methods.paper import PaperMethod
from resmatch_jax.superres.model import Model

POSTERIOR_STD = 0.5


class ExactNetwork:
    """The true velocity where the posterior is N(y, SPREAD²)."""

    def __init__(self, dtype=None):
        pass

    def init(self, *_):
        return {"params": {}}

    def apply(self, variables, t, x_t, y):
        t = t[:, None, None]
        return y + (t * POSTERIOR_STD**2 - (1 - t)) / ((1 - t) ** 2 + (t * POSTERIOR_STD) ** 2) * (x_t - t * y)


@pytest.mark.parametrize("scale", [1, 3])
def test_sampling_an_exact_velocity_gives_its_posterior(monkeypatch, scale):
    monkeypatch.setitem(registry._entries, "paper", registry._make_tiled_entry(PaperMethod, ExactNetwork, "paper"))
    units = metadata.FixedNormalization(Normalization(100, 4), Normalization(6000, 5000), (100, 100), (4, 4))
    model = Model(metadata.ModelMetadata(NetworkConfig("paper", sampling_steps=200), scale, units=units), {})
    observed = np.random.default_rng(0).normal(100, 4, (35, 70))
    result = model.predict(observed, samples=50)

    expected = (6000 + 5000 * (observed - 100) / 4).repeat(scale, 0).repeat(scale, 1)
    assert (result.samples - expected).std() == pytest.approx(5000 * POSTERIOR_STD, rel=0.02)
    np.testing.assert_allclose(result.mean, result.samples.mean(0), atol=0.1)
    np.testing.assert_allclose(result.std, result.samples.std(0, ddof=1), rtol=1e-4)
    np.testing.assert_array_equal(model.predict(observed).mean, result.mean)


def test_the_loss_of_an_exact_velocity_is_the_unexplained_variance():
    observed = jax.random.normal(jax.random.key(0), (4000, 4, 4))
    target = observed + POSTERIOR_STD * jax.random.normal(jax.random.key(1), observed.shape)
    keys = jax.random.split(jax.random.key(2), len(observed))
    loss, _ = PaperMethod(ExactNetwork(), 1, trained_steps=2).compute_loss(
        {}, keys, observed, target, jnp.ones_like(target)
    )
    t = np.array([0, 0.5, 1])
    assert loss == pytest.approx(np.mean(POSTERIOR_STD**2 / ((1 - t) ** 2 + (t * POSTERIOR_STD) ** 2)), rel=0.03)


def test_padding_keeps_repeated_pixels_aligned(monkeypatch):
    class BlockDetector(ExactNetwork):
        def apply(self, variables, t, x_t, y):
            return abs(y[:, ::2, ::2] - y[:, 1::2, 1::2]).max() - x_t

    monkeypatch.setitem(registry._entries, "paper", registry._make_tiled_entry(PaperMethod, BlockDetector, "paper"))
    units = metadata.FixedNormalization(Normalization(0, 1), Normalization(0, 1), (0, 0), (1, 1))
    model = Model(metadata.ModelMetadata(NetworkConfig("paper", sampling_steps=1), 2, units=units), {})
    assert not model.predict(np.random.default_rng(0).normal(size=(35, 70)), moment_samples=2).mean.any()


def test_pure_sampling_assembles_tiles_and_uses_the_solver(monkeypatch):
    monkeypatch.setitem(registry._entries, "paper", registry._make_tiled_entry(PaperMethod, ExactNetwork, "paper"))
    units = metadata.FixedNormalization(Normalization(0, 1), Normalization(0, 1), (0, 0), (1, 1))
    model = Model(metadata.ModelMetadata(NetworkConfig("paper"), 2, units=units), {})
    observed = np.random.default_rng(0).normal(size=(35, 70))

    def step_midpoint(velocity, t, x, dt):
        return x + dt * velocity(t + dt / 2, x + dt / 2 * velocity(t, x))

    def measure_std(solver):
        posterior = sample_posterior(model, jax.random.key(0), observed, 2, 6, solver, moment_sample_count=2)
        return (posterior.samples - observed.repeat(2, 0).repeat(2, 1)).std() / POSTERIOR_STD

    assert measure_std("euler") < 0.85
    assert [measure_std("heun"), measure_std(step_midpoint)] == pytest.approx([1, 1], abs=0.03)
