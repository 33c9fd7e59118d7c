import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from resmatch_jax.networks.convolution import convolve, convolve_padded
from resmatch_jax.networks.layers import compute_local_mean
from resmatch_jax.networks.local_unet import LocalUNet


def convolve_directly(x, kernel):
    height, width = x.shape[1:3]
    padded = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    return sum(padded[:, i : i + height, j : j + width] @ kernel[i, j] for i in range(3) for j in range(3))


@pytest.mark.parametrize("shape", [(3, 6, 10, 4), (2, 8, 12, 16), (1, 1, 7, 40), (5, 129, 66, 32)])
def test_the_convolution_and_its_gradients_equal_the_sum_over_nine_taps(shape):
    rng = np.random.default_rng(0)
    x, kernel = (rng.normal(size=size).astype("f4") for size in (shape, (3, 3, shape[-1], 17)))
    cotangent = rng.normal(size=(*shape[:3], 17)).astype("f4")

    def compute_value_and_gradients(function):
        value, vjp = jax.vjp(function, x, kernel)
        return value, *vjp(cotangent)

    for actual, expected in zip(
        compute_value_and_gradients(convolve), compute_value_and_gradients(convolve_directly), strict=True
    ):
        chex.assert_trees_all_close(actual, expected, rtol=0, atol=2e-5 * float(expected.std()))


@pytest.mark.parametrize(("kernel_size", "stride"), [(3, 2), (2, 1)])
def test_padded_convolutions_equal_xlas(kernel_size, stride):
    rng = np.random.default_rng(0)
    x, kernel = (rng.normal(size=size).astype("f4") for size in ((2, 6, 9, 4), (kernel_size, kernel_size, 4, 5)))
    expected = jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), [(1, 1)] * 2, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    chex.assert_trees_all_close(convolve_padded(x, kernel, stride), expected, atol=1e-5)


def test_the_local_mean_keeps_a_slope_and_ignores_what_lies_outside():
    slope, valid_mask = np.add.outer(2 * np.arange(20.0), np.arange(24.0))[None], np.ones((1, 5, 6, 1))
    np.testing.assert_allclose(compute_local_mean(slope, 4, valid_mask)[:, 4:-4, 4:-4], slope[:, 4:-4, 4:-4], atol=1e-4)
    cropped_mask = valid_mask * (np.arange(6) < 4)[:, None]
    expected = compute_local_mean(slope[..., :16], 4, valid_mask[:, :, :4])
    np.testing.assert_allclose(compute_local_mean(slope, 4, cropped_mask)[..., :16], expected, atol=1e-4)


@pytest.mark.parametrize(("down", "up"), [((1, 1, 1), (1, 1, 0)), ((0, 1, 1), (1, 0, 0))])
def test_receptive_radius_equals_the_jacobian_support(down, up):
    network, x = LocalUNet((2, 2, 2), down, up), jnp.ones((1, 4, 128, 2))
    params = jax.tree.map(
        lambda leaf: np.full(leaf.shape, 0.3, "f4"), jax.eval_shape(network.init, jax.random.key(0), x)
    )
    jacobian = jax.jit(jax.jacrev(lambda x: network.apply(params, x)[0, 0, 64:68, 0]))(x)
    offsets = [np.flatnonzero(np.abs(row).sum((0, 1, 3))) - (64 + i) for i, row in enumerate(jacobian)]
    assert max(np.abs(columns).max() for columns in offsets) == network.receptive_radius
