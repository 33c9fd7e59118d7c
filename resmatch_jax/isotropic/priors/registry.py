"""The priors, by the value of the setting `prior.kind`."""

from resmatch_jax.isotropic.priors.base import Prior
from resmatch_jax.isotropic.priors.implicit import ImplicitPrior
from resmatch_jax.isotropic.priors.interpolation import InterpolatedPrior
from resmatch_jax.isotropic.priors.richardson_lucy import GridPrior

PRIORS: dict[str, type[Prior]] = {"grid": GridPrior, "implicit": ImplicitPrior, "none": InterpolatedPrior}
