"""The microscope as a linear map, from a specimen on cubic voxels to the acquired planes.

It blurs and then samples, as `optics.formation` does, but computes only the acquired planes. The PSF is a sum of a few
separable terms a(z)·b(y, x). Each a is a matrix that blurs and samples at any depths, and each b is a 2D convolution.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float
from scipy import fft, interpolate

from resmatch_jax.optics.formation import compute_kernel_transfer

_MAX_RELATIVE_ERROR = 0.01  # of the truncated singular value decomposition of the PSF
_MAX_TERM_COUNT = 10


class ForwardOperator(NamedTuple):
    """The image formation of a padded specimen. The padding models the light from beyond the faces of a stack.

    It lies at both ends of z, and at the upper ends of y and x, which are periodic.

    Attributes:
        axial: each term's matrix from the padded specimen's planes to the acquired planes.
        lateral: each term's 2D transfer function.
        valid_mask: 1 for the rows and columns of the stack, and 0 for the padding.
    """

    axial: Float[Array, "terms planes padded_z"]
    lateral: Complex[Array, "terms padded_y frequencies"]
    valid_mask: Float[Array, "padded_y padded_x"]

    @property
    def specimen_shape(self) -> tuple[int, ...]:
        """The shape of the padded specimen."""
        return (self.axial.shape[-1], *self.valid_mask.shape)

    def forward(self, specimen: Float[Array, "padded_z padded_y padded_x"]) -> Float[Array, "planes padded_y padded_x"]:
        """Return the noise-free planes of a padded `specimen`."""
        terms = jnp.fft.rfft2(jnp.tensordot(self.axial, specimen, 1, precision="highest"))
        return jnp.fft.irfft2((terms * self.lateral[:, None]).sum(0), self.valid_mask.shape)

    def adjoint(self, planes: Float[Array, "planes padded_y padded_x"]) -> Float[Array, "padded_z padded_y padded_x"]:
        """Apply the transpose of `forward` to padded `planes`."""
        terms = jnp.fft.irfft2(jnp.fft.rfft2(planes) * self.lateral.conj()[:, None], self.valid_mask.shape)
        return jnp.tensordot(self.axial, terms, ((0, 1), (0, 1)), precision="highest")

    def pad_planes(self, planes: Float[Array, "planes y x"]) -> Float[Array, "planes padded_y padded_x"]:
        """Extend `planes` along y and x with the values of the nearest edge."""
        for axis, padded_size in zip((1, 2), self.valid_mask.shape, strict=True):
            size, index = planes.shape[axis], np.arange(padded_size)
            planes = jnp.take(planes, np.where(index < (size + padded_size) / 2, np.minimum(index, size - 1), 0), axis)
        return planes

    def pad_volume(self, volume: Float[Array, "z y x"]) -> Float[Array, "padded_z padded_y padded_x"]:
        """Extend `volume` to `specimen_shape` with the values of the nearest face."""
        margin = (self.axial.shape[-1] - len(volume)) // 2
        return self.pad_planes(jnp.pad(volume, ((margin, margin), (0, 0), (0, 0)), "edge"))

    def crop_volume(self, specimen: Array, shape: tuple[int, ...]) -> Float[Array, "z y x"]:
        """Invert `pad_volume` for a volume of `shape`."""
        margin = (len(specimen) - shape[0]) // 2
        return specimen[margin : margin + shape[0], : shape[1], : shape[2]]


def build_forward_operator(
    psf: Float[np.ndarray, "z y x"], depths: Float[np.ndarray, " planes"], shape: tuple[int, ...]
) -> ForwardOperator:
    """Build the map from a volume to its acquired planes.

    Args:
        psf: the PSF on the volume's voxels, with odd sizes.
        depths: the z coordinate of each plane, in voxels. They need not be integers.
        shape: the volume's ZYX shape, without padding.

    Returns:
        The operator.
    """
    profiles, singular_values, patterns = np.linalg.svd(psf.reshape(len(psf), -1), full_matrices=False)
    truncation_errors = np.sqrt(np.cumsum(singular_values[::-1] ** 2)[::-1] / np.sum(singular_values**2))
    term_count = min(int(np.count_nonzero(truncation_errors > _MAX_RELATIVE_ERROR)), _MAX_TERM_COUNT)
    profiles, patterns = (profiles * singular_values).T[:term_count], patterns[:term_count]
    profiles /= profiles.sum(1) @ patterns.sum(1)

    margin = len(psf) // 3 + 1
    offsets = depths[:, None] - np.arange(-margin, shape[0] + margin)
    taps = np.arange(-1, len(psf) + 1) - len(psf) // 2
    axial = np.stack([np.interp(offsets, taps, np.pad(profile, 1)) for profile in profiles])
    padded_shape = tuple(
        fft.next_fast_len(max(size + psf_size // 2 + 4, psf_size), real=True)
        for size, psf_size in zip(shape[1:], psf.shape[1:], strict=True)
    )
    valid_mask = np.zeros(padded_shape, np.float32)
    valid_mask[: shape[1], : shape[2]] = 1
    lateral = _compute_transfers(patterns.reshape(term_count, *psf.shape[1:]).astype(np.float32), padded_shape)
    return ForwardOperator(jnp.asarray(axial, jnp.float32), lateral, jnp.asarray(valid_mask))


_compute_transfers = jax.jit(jax.vmap(compute_kernel_transfer, (0, None)), static_argnums=1)


@jax.jit
def compute_noiseless_stack(operator: ForwardOperator, volume: Float[Array, "z y x"]) -> Float[Array, "planes y x"]:
    """Return the planes that `operator` acquires of `volume`, which is extended beyond its faces."""
    return operator.forward(operator.pad_volume(volume))[:, : volume.shape[1], : volume.shape[2]]


def count_isotropic_planes(plane_count: int, z_ratio: float) -> int:
    """Return the number of cubic voxels that span `plane_count` planes, `z_ratio` voxels apart."""
    return int((plane_count - 1) * z_ratio + 1e-4) + 1  # The tolerance absorbs rounding, as in 0.6 / 0.15.


def compute_plane_depths(volume_depth: int, z_ratio: float) -> Float[np.ndarray, " planes"]:
    """Return the z coordinates of planes that are `z_ratio` voxels apart in a volume of `volume_depth` voxels."""
    return z_ratio * np.arange(int((volume_depth - 1) / z_ratio + 1e-4) + 1)


def interpolate_planes(
    stack: Float[np.ndarray, "planes ..."], depths: Float[np.ndarray, " planes"], volume_depth: int, order: int = 3
) -> Float[np.ndarray, "volume_depth ..."]:
    """Interpolate `stack` along its first axis with a spline, which is constant beyond the first and last plane.

    Args:
        stack: the planes.
        depths: their ascending z coordinates, in voxels.
        volume_depth: the result is evaluated at z = 0, 1, ..., `volume_depth` - 1.
        order: the spline's degree.

    Returns:
        The interpolated volume.
    """
    spline = interpolate.make_interp_spline(depths, np.eye(len(depths)), min(order, len(depths) - 1))
    weights = spline(np.clip(np.arange(volume_depth), depths[0], depths[-1]))
    weights[np.abs(weights) < 1e-9] = 0  # Arithmetic on subnormal numbers is slow.
    return np.tensordot(weights.astype(np.float32), stack, 1)
