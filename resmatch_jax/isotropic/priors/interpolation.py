"""The ablation without a fitted prior."""

from pathlib import Path

import numpy as np

from resmatch_jax.isotropic.priors.base import Prior
from resmatch_jax.isotropic.stack.planes import Planes


class InterpolatedPrior(Prior):
    """The cubic interpolation of the acquired planes."""

    def fit_volume(self, planes: Planes, run_directory: Path) -> np.ndarray:
        return planes.interpolate_volume()
