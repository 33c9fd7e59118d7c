"""`resmatch demo --volume`: the whole 3D workflow on a small simulated stack, scored against its truth."""

import logging

import jax
import numpy as np

from resmatch_jax.artifacts.outputs import write_output
from resmatch_jax.data.image import Image
from resmatch_jax.evaluation.metrics import psnr
from resmatch_jax.isotropic.restore import restore_isotropic
from resmatch_jax.isotropic.result import IsotropicResult
from resmatch_jax.optics.formation import add_camera_noise
from resmatch_jax.optics.forward_operator import (
    build_forward_operator,
    compute_noiseless_stack,
    count_isotropic_planes,
    interpolate_planes,
)
from resmatch_jax.optics.kernels import apply_isotropic_psf, measure_fwhm
from resmatch_jax.optics.phantoms import ObjectDensities, generate_phantom_3d
from resmatch_jax.optics.pupil import Microscope, make_psf_with_fwhm
from resmatch_jax.storage.paths import PathLike, as_path

log = logging.getLogger(__name__)

PIXEL_UM, CAMERA_OFFSET, READ_NOISE = 0.15, 100.0, 2.0
_DEFAULT_Z_RATIO = 4.0


def simulate_stack(
    shape: tuple[int, int, int] = (20, 96, 96),
    ratio: float = _DEFAULT_Z_RATIO,
    psf: np.ndarray | None = None,
    specimen: ObjectDensities | None = None,
    photons: float = 300.0,
    seed: int = 0,
) -> tuple[Image, np.ndarray]:
    """Simulate a noisy z stack of a random specimen.

    Args:
        shape: the stack's ZYX shape.
        ratio: the plane spacing, in pixels of 0.15 µm.
        psf: a ZYX PSF on cubic voxels. The default is two-photon, with FWHMs of 10 voxels axial and 2.5 lateral.
        specimen: the densities of the specimen's objects.
        photons: the expected photon count of the brightest voxel.
        seed: seeds the specimen and the noise.

    Returns:
        The stack, and the ground truth on cubic voxels: the specimen under an isotropic PSF of the lateral FWHM.
    """
    psf = make_psf_with_fwhm(Microscope("two_photon"), 10, 2.5) if psf is None else psf
    volume_shape = (count_isotropic_planes(shape[0], ratio), *shape[1:])
    density = generate_phantom_3d(np.random.default_rng(seed), volume_shape, specimen or ObjectDensities(24, 16, 120))
    planes = compute_noiseless_stack(build_forward_operator(psf, ratio * np.arange(shape[0]), volume_shape), density)
    gain = photons / float(planes.max())
    counts = CAMERA_OFFSET + np.asarray(add_camera_noise(jax.random.key(seed), gain * planes, READ_NOISE))
    voxel_size = {"Z": ratio * PIXEL_UM, "Y": PIXEL_UM, "X": PIXEL_UM}
    truth = CAMERA_OFFSET + gain * apply_isotropic_psf(density, measure_fwhm(psf)[1])
    return Image(counts, "ZYX", voxel_size, "demo", "the simulated stack"), truth


def demo_volume(out: PathLike | None = None, seed: int = 0) -> IsotropicResult:
    """Simulate a stack, restore it with a blind PSF, and score the result.

    Args:
        out: the output directory, which also receives demo_isotropic.png. Without it, the result is in memory.
        seed: seeds the simulation and the training.

    Returns:
        The result, with the PSNR in dB of cubic interpolation and of the restoration in `summary["psnr"]`.
    """
    stack, truth = simulate_stack(seed=seed)
    result = restore_isotropic(stack, out, steps=150, megavoxels=1, seed=seed)
    interpolated = interpolate_planes(stack.read(), _DEFAULT_Z_RATIO * np.arange(stack.get_size("Z")), len(truth))
    result.summary["psnr"] = {"interpolated": psnr(interpolated, truth), "restored": psnr(result.volume, truth)}
    log.info("PSNR: %.1f dB interpolated, %.1f dB restored", *result.summary["psnr"].values())
    if out is not None:
        write_output(as_path(out) / "demo_isotropic.png", result._repr_png_(), legacy_marker=b"Matplotlib")
    return result
