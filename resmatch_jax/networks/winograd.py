"""A 3×3 convolution with a quarter of the multiplications: Winograd's F(4×4, 3×3) (Lavin and Gray 2016).

Each 4×4 tile of the result is Aᵀ[(G·k·Gᵀ) ⊙ (Bᵀ·x·B)]A, where x is the 6×6 input around it. Summed over channels,
this is 36 matrix products. All arithmetic is float32, because the transforms amplify rounding errors.
"""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.polynomial import polynomial

_TILE_SIZE = 4
_WINDOW_SIZE = _TILE_SIZE + 2


def _build_toom_cook_matrices(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return A, G and Bᵀ for polynomial evaluation at `points` and at infinity."""

    def build_vandermonde_matrix(term_count: int) -> np.ndarray:
        return np.vstack([polynomial.polyvander(points, term_count - 1), np.eye(term_count)[-1]])

    a, g = build_vandermonde_matrix(_TILE_SIZE), build_vandermonde_matrix(3)
    b_t = np.linalg.inv(build_vandermonde_matrix(_WINDOW_SIZE)).T
    return a.astype(np.float32), g.astype(np.float32), b_t.round(12).astype(np.float32)


# These points have a third of the rounding error of the usual 0, ±1, ±2.
_A, _G, _BT = _build_toom_cook_matrices(np.array([0, 2 / 3, -2 / 3, 3 / 2, -3 / 2]))


def _combine_linearly(matrix: np.ndarray, operands: Sequence[Array], axis: int) -> Array:
    """Return `matrix` · `operands` along the new `axis`, as a sum of broadcasts: one vectorized loop."""
    shape = [-1 if index == axis else 1 for index in range(operands[0].ndim + 1)]
    first, *others = (
        column.reshape(shape) * jnp.expand_dims(operand, axis)
        for column, operand in zip(matrix.T, operands, strict=True)
    )
    # Without the barrier XLA fuses this into the next loop, which then computes it six times.
    return jax.lax.optimization_barrier(sum(others, first))


def _transform_tiles(matrix: np.ndarray, x: Float[Array, "n h w c"]) -> Float[Array, "36 tiles c"]:
    """Transform each tile of `x` by `matrix`. If `matrix` has 6 columns, a tile includes a 1-pixel halo."""
    n, height, width, channels = x.shape
    rows, columns, input_size = -(-height // _TILE_SIZE), -(-width // _TILE_SIZE), matrix.shape[1]
    before, after = (1, _TILE_SIZE - 1) if input_size > _TILE_SIZE else (0, 0)
    padding = [(before, after + -size % _TILE_SIZE) for size in (height, width)]
    x = jnp.pad(x.astype(jnp.float32), [(0, 0), *padding, (0, 0)])
    x = jax.lax.optimization_barrier(x).reshape(n, -1, _TILE_SIZE, x.shape[2], channels)
    x = _combine_linearly(matrix, [x[:, i // _TILE_SIZE :][:, :rows, i % _TILE_SIZE] for i in range(input_size)], 0)
    x = x.reshape(_WINDOW_SIZE, n, rows, -1, _TILE_SIZE, channels)
    operands = [x[:, :, :, i // _TILE_SIZE :][:, :, :, :columns, i % _TILE_SIZE] for i in range(input_size)]
    x = _combine_linearly(matrix, operands, 0)
    return x.reshape(_WINDOW_SIZE**2, -1, channels)


def _transform_kernel(kernel: Float[Array, "3 3 i o"]) -> Float[Array, "36 i o"]:
    rows = _combine_linearly(_G, list(kernel.astype(jnp.float32)), 1)
    return _combine_linearly(_G, list(rows), 0).reshape(-1, *kernel.shape[2:])


def _assemble_image(inverse_transform: Callable[[list[Array], int], Array], coefficients: Array, like: Array) -> Array:
    """Assemble an image of the size and dtype of `like`. `inverse_transform` maps 6 values to 4 pixels on an axis."""
    n, height, width, _ = like.shape
    rows, columns = -(-height // _TILE_SIZE), -(-width // _TILE_SIZE)
    y = inverse_transform(list(coefficients.reshape(_WINDOW_SIZE, _WINDOW_SIZE, n, rows, columns, -1)), 4)
    y = inverse_transform(list(y.reshape(_WINDOW_SIZE, n, rows, _TILE_SIZE * columns, -1)), 2)
    return y.reshape(n, _TILE_SIZE * rows, _TILE_SIZE * columns, -1)[:, :height, :width].astype(like.dtype)


def _overlap_add(operands: list[Array], axis: int) -> Array:
    """Apply the transpose of the input transform. Only the first and last operands contribute to adjacent tiles."""

    def shift_tiles(operand: Array, offset: int) -> Array:
        padding = [(offset, -offset, 0) if i == axis - 1 else (0, 0, 0) for i in range(operand.ndim)]
        return jax.lax.pad(operand, 0.0, padding)

    matrix = np.column_stack([_BT.T[1:-1], np.eye(_TILE_SIZE, dtype=np.float32)[:, [0, -1]] * _BT.diagonal()[[-1, 0]]])
    return _combine_linearly(matrix, [*operands, shift_tiles(operands[-1], 1), shift_tiles(operands[0], -1)], axis)


def convolve(x: Float[Array, "n h w i"], kernel: Float[Array, "3 3 i o"]) -> Float[Array, "n h w o"]:
    """Return the cross-correlation of `x` with `kernel`, at stride 1 with zero padding, in the dtype of `x`."""
    products = _transform_tiles(_BT, x) @ _transform_kernel(kernel)
    return _assemble_image(functools.partial(_combine_linearly, _A.T), products, x)


def compute_gradients(
    x: Float[Array, "n h w i"], kernel: Float[Array, "3 3 i o"], cotangent: Float[Array, "n h w o"]
) -> tuple[Float[Array, "n h w i"], Float[Array, "3 3 i o"]]:
    """Return the gradients of `convolve` with respect to `x` and `kernel`, given the output's `cotangent`.

    Both gradients use one transform of `cotangent`. XLA reuses the other two transforms from the forward pass.
    """
    transformed = _transform_tiles(_A, cotangent)
    x_gradient = _assemble_image(_overlap_add, jnp.einsum("sto,sio->sti", transformed, _transform_kernel(kernel)), x)
    products = jnp.einsum("sti,sto->sio", _transform_tiles(_BT, x), transformed)
    products = products.reshape(_WINDOW_SIZE, _WINDOW_SIZE, *kernel.shape[2:])
    return x_gradient, _combine_linearly(_G.T, list(_combine_linearly(_G.T, list(products), 1)), 0).astype(kernel.dtype)
