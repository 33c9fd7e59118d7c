import jax
import jax.numpy as jnp
import numpy as np
import pytest

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

from resmatch_jax.exporting.onnx_converter import convert_function  # noqa: E402

KERNEL = np.random.default_rng(1).normal(size=(3, 2, 4, 5)).astype(np.float32)


def scan_rows(x):
    def accumulate(carry, row_and_gain):
        row, gain = row_and_gain
        return carry * x[0] + gain * row, carry - row

    last, differences = jax.lax.scan(accumulate, jnp.ones_like(x[0]), (x, np.arange(6, dtype=np.float32)))
    return differences + last


FUNCTIONS = {
    "elementwise": lambda x: jax.nn.gelu(x) + jax.nn.softplus(x) * jnp.arcsinh(x) - jax.lax.rsqrt(1 + x**2),
    "softmax": lambda x: jax.nn.softmax(x, axis=1),
    "constant with more axes": lambda x: jnp.where(np.ones((6, 8, 4), bool), x[:1], 0) + np.zeros((2, 6, 8, 4)),
    "slices": lambda x: jax.lax.dynamic_slice_in_dim(jnp.pad(x, 1)[::2, 1:], jnp.array(5), 7, axis=1).swapaxes(0, 2),
    "gather": lambda x: x[np.array([5, 0, 0])][:, np.array([2, 1])],
    "percentile": lambda x: x.clip(*jnp.percentile(x, jnp.array([10, 75]))),
    "scan": scan_rows,
    "matrix product": lambda x: x @ KERNEL[0, 0],
    "convolution": lambda x: jax.lax.conv_general_dilated(
        x[None], KERNEL, (2, 1), [(1, 0), (2, 1)], rhs_dilation=(1, 2), dimension_numbers=("NHWC", "HWIO", "NHWC")
    ),
    "unused unsupported primitive": lambda x: (jnp.cumsum(x), -x)[1],
}


def run_graph(function, batch):
    graph = convert_function(function, batch.shape[1:], "x", "y")
    onnx.checker.check_model(graph, full_check=True)
    return onnxruntime.InferenceSession(graph.SerializeToString()).run(None, {"x": batch})[0]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_graph_equals_vmap(name):
    batch = np.random.default_rng(0).normal(size=(3, 6, 8, 4)).astype(np.float32)
    expected = jax.jit(jax.vmap(FUNCTIONS[name]))(batch)
    np.testing.assert_allclose(run_graph(FUNCTIONS[name], batch), expected, rtol=1e-5, atol=1e-5, strict=True)


def test_long_sum_is_accurate():
    batch = np.full((1, 2**20, 2), 60_000.25, np.float32)
    assert (run_graph(lambda x: x.mean(0), batch) == 60_000.25).all()


def test_broadcast_constant_is_stored_compactly():
    mask = np.broadcast_to(np.arange(512) < 100, (512, 512))
    assert convert_function(lambda x: jnp.where(mask, x, 0), mask.shape, "x", "y").ByteSize() < 2000


@pytest.mark.parametrize(
    ("function", "primitive"), [(jnp.cumsum, "cumsum"), (lambda x: jnp.einsum("ij,ik->jk", x, x), "dot_general")]
)
def test_unsupported_primitive_is_named(function, primitive):
    with pytest.raises(NotImplementedError, match=primitive):
        convert_function(function, (4, 4), "x", "y")
