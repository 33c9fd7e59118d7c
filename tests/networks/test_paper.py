import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from resmatch_jax.networks.paper import PaperUNet
from resmatch_jax.superres.import_weights import convert_state_dict


def test_parameter_count_equals_the_authors():
    tile = jnp.zeros((1, 16, 16))
    leaves = jax.tree.leaves(jax.eval_shape(PaperUNet().init, jax.random.key(0), jnp.zeros(1), tile, tile))
    assert (len(leaves), sum(leaf.size for leaf in leaves)) == (246, 3_704_097)


def test_velocity_and_gradients_match_torchcfm():
    torch = pytest.importorskip("torch")
    peer = pytest.importorskip("benchmarks.peer")
    network, model = peer.build_torch_network(), peer.build_paper_model()
    t, x = torch.tensor([0.1, 0.85]), torch.randn(2, 2, 128, 128)
    with torch.no_grad():
        expected = network(t, x)[:, 0].numpy()
    assert expected.std() > 0.1
    np.testing.assert_allclose(model.velocity(t.numpy(), x[:, 0].numpy(), x[:, 1].numpy()), expected, atol=1e-4)

    crop = x[..., :32, :32]
    network(t, crop).square().mean().backward()
    expected_gradients = convert_state_dict(
        {name: parameter.grad.numpy() for name, parameter in network.named_parameters()}
    )
    velocity, inputs = model.get_method().velocity, (t.numpy(), *crop.numpy().swapaxes(0, 1))
    gradients = jax.jit(jax.grad(lambda params: jnp.mean(velocity(params, *inputs) ** 2)))(model.params)
    chex.assert_trees_all_close(gradients, expected_gradients, atol=1e-5, rtol=1e-3)
