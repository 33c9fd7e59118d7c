import jax
import numpy as np
import optax
import pytest

from resmatch_jax.networks.fast_v2 import ENCODER_PARAMETER_NAMES, FastNetworkV2
from resmatch_jax.superres.methods.fast_v2 import FastMethodV2


@pytest.fixture(scope="module")
def tiny_method():
    method, rng = FastMethodV2(FastNetworkV2(scale=2, widths=(4,), flow_width=4), 2), np.random.default_rng(0)
    shapes = jax.eval_shape(method.init, jax.random.key(0))
    params = jax.tree.map(lambda leaf: rng.normal(0, 0.1, leaf.shape).astype("f4"), shapes)
    return method, params, rng.normal(size=(1, 8, 8)).astype("f4"), jax.random.split(jax.random.key(0), 1)


def test_sample_score_trains_all_weights_except_the_encoder(tiny_method):
    method, params, observed, keys = tiny_method
    target = observed.repeat(2, 1).repeat(2, 2)
    gradient = jax.jit(jax.grad(method.compute_sample_loss, has_aux=True))(
        params, keys, observed, target, target * 0 + 1
    )[0]
    assert {name for name, subtree in gradient.items() if not optax.tree.norm(subtree)} == set(ENCODER_PARAMETER_NAMES)


def test_flow_gradient_reaches_the_encoder_only_where_sigma_is_large(tiny_method):
    method, params, observed, keys = tiny_method

    @jax.jit
    def compute_encoder_gradient_norm(std_logit):
        modified = params | {"std_head": {"kernel": np.zeros((4, 16), "f4"), "bias": std_logit * np.ones(16, "f4")}}
        target = method.predict_mean(modified, keys[0], observed)
        flow = jax.grad(
            lambda modified: method.compute_loss(modified, keys, observed, target, np.ones((1, 16, 16)))[1]["flow"]
        )(modified)
        return optax.tree.norm(flow["stem"])

    # σ is 0.004 and 0.33, and the whitened residual is 0 in both.
    assert compute_encoder_gradient_norm(-3.0) < 0.01 * compute_encoder_gradient_norm(0.0)
