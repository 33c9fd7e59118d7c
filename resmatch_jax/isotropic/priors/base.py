"""The interface of a volume prior: an estimate of the specimen, fitted to one stack through the PSF."""

import abc
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
from jaxtyping import Float

from resmatch_jax.isotropic.config import IsotropicConfig
from resmatch_jax.isotropic.stack.noise_model import Camera
from resmatch_jax.isotropic.stack.planes import Planes


@dataclass(frozen=True)
class Prior(abc.ABC):
    """A way to compute the network's main input. Training and prediction use the same instance.

    Attributes:
        config: the workflow's settings.
        psf: the kernel through which the specimen is fitted, on cubic voxels.
        output_fwhm: the FWHM, in voxels, of the isotropic Gaussian that is applied to the fitted specimen.
        camera: the stack's noise.
        iteration_count: the number of Richardson–Lucy iterations.
    """

    config: IsotropicConfig
    psf: Float[np.ndarray, "z y x"]
    output_fwhm: float
    camera: Camera
    iteration_count: int

    supports_tiling: ClassVar[bool] = True
    conserves_intensity: ClassVar[bool] = False  # Whether the prior's local sums equal the stack's.

    @abc.abstractmethod
    def fit_volume(self, planes: Planes, run_directory: Path) -> Float[np.ndarray, "z y x"]:
        """Fit the prior to the valid voxels of normalized `planes`.

        Args:
            planes: the acquired planes.
            run_directory: where a prior that is trained stores its checkpoints.

        Returns:
            The prior on cubic voxels, of shape `planes.volume_shape`.
        """
