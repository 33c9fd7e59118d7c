"""The default volume prior: a grid of non-negative voxels, fitted to the stack through the PSF."""

from pathlib import Path

import numpy as np

from resmatch_jax.isotropic.priors.base import Prior
from resmatch_jax.isotropic.stack.deconvolution import deconvolve_planes
from resmatch_jax.isotropic.stack.planes import Planes
from resmatch_jax.optics.kernels import apply_isotropic_psf


class GridPrior(Prior):
    """Accelerated Richardson–Lucy deconvolution onto cubic voxels."""

    conserves_intensity = True

    def fit_volume(self, planes: Planes, run_directory: Path) -> np.ndarray:
        specimen = deconvolve_planes(planes, self.psf, self.camera, self.iteration_count)
        return apply_isotropic_psf(specimen, self.output_fwhm)
