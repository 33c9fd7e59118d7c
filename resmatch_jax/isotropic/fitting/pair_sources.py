"""The sources of training pairs, by the value of the setting `pairs.source`.

A source determines which volume serves as the ground truth, and how it is degraded. The prior must invert the same
degradation, in training and in prediction, so the source also creates it.
"""

import abc
from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import signal

from resmatch_jax.isotropic.config import IsotropicConfig
from resmatch_jax.isotropic.priors.base import Prior
from resmatch_jax.isotropic.priors.registry import PRIORS
from resmatch_jax.isotropic.stack.deconvolution import deconvolve_planes
from resmatch_jax.isotropic.stack.noise_model import Camera
from resmatch_jax.isotropic.stack.planes import Planes
from resmatch_jax.optics.formation import sample_along_axis
from resmatch_jax.optics.forward_operator import build_forward_operator, compute_noiseless_stack, compute_plane_depths
from resmatch_jax.optics.kernels import compute_residual_kernel, measure_fwhm

Volume = Float[np.ndarray, "z y x"]


@dataclass(frozen=True)
class PairSource(abc.ABC):
    """A way to make degraded and sharp volumes from one stack.

    Attributes:
        config: the workflow's settings.
        psf: the microscope's PSF, on cubic voxels.
        camera: the stack's noise.
        section_kernels: SFE-Net's ZX kernels on the stack's pixels, if it has been run.
    """

    config: IsotropicConfig
    psf: Volume
    camera: Camera
    section_kernels: Float[np.ndarray, "n z x"] | None = None

    has_isotropic_specimen: ClassVar[bool]  # If so, sections along both remaining axes are used for training.

    @abc.abstractmethod
    def get_blur(self) -> tuple[Volume, float]:
        """Return the kernel from the specimen to the stack, and the FWHM of the Gaussian from it to the target."""

    @abc.abstractmethod
    def estimate_specimen(self, planes: Planes, iteration_count: int) -> Volume:
        """Return the volume, of shape `planes.volume_shape`, that estimates the specimen."""

    @abc.abstractmethod
    def simulate_planes(self, specimen: Volume, z_ratio: float, rng: np.random.Generator) -> Array:
        """Blur `specimen`, and sample it every `z_ratio` voxels along its first axis. No noise is added."""

    def create_prior(self, iteration_count: int) -> Prior:
        """Return the prior of `prior.kind` that inverts this source's blur."""
        return PRIORS[self.config.prior.kind](self.config, *self.get_blur(), self.camera, iteration_count)


class ReimagedSource(PairSource):
    """The default: the deconvolved stack, imaged again through the whole 3D PSF."""

    has_isotropic_specimen = True

    def get_blur(self) -> tuple[Volume, float]:
        return self.psf, measure_fwhm(self.psf)[1]

    def estimate_specimen(self, planes: Planes, iteration_count: int) -> Volume:
        return deconvolve_planes(planes, self.psf, self.camera, iteration_count)

    def simulate_planes(self, specimen: Volume, z_ratio: float, rng: np.random.Generator) -> Array:
        operator = build_forward_operator(self.psf, compute_plane_depths(len(specimen), z_ratio), specimen.shape)
        return compute_noiseless_stack(operator, specimen)


class SliceSource(PairSource):
    """MicroFM's: the acquired lateral slices, each blurred by one 2D kernel."""

    has_isotropic_specimen = False

    def get_blur(self) -> tuple[Volume, float]:
        return compute_residual_kernel(self.psf), 0.0  # The slices already have the lateral blur.

    def estimate_specimen(self, planes: Planes, iteration_count: int) -> Volume:
        return planes.interpolate_volume()

    def simulate_planes(self, specimen: Volume, z_ratio: float, rng: np.random.Generator) -> Array:
        library = self.get_blur()[0].sum(axis=1)[None] if self.section_kernels is None else self.section_kernels
        kernels = library[rng.integers(len(library), size=specimen.shape[1])].swapaxes(0, 1).astype(np.float32)
        padded = np.pad(specimen, [(kernels.shape[0] // 2,) * 2, (0, 0), (kernels.shape[2] // 2,) * 2], "edge")
        blurred = jnp.asarray(signal.fftconvolve(padded, kernels, "valid", axes=(0, 2)))
        return sample_along_axis(blurred, 0, z_ratio, len(compute_plane_depths(len(specimen), z_ratio)))


PAIR_SOURCES: dict[str, type[PairSource]] = {"reimaged": ReimagedSource, "slices": SliceSource}


def create_pair_source(
    config: IsotropicConfig, psf: Volume, camera: Camera, section_kernels: np.ndarray | None = None
) -> PairSource:
    """Return the source that `config` selects. The arguments are the attributes of `PairSource`."""
    return PAIR_SOURCES[config.pairs.source](config, psf, camera, section_kernels)
