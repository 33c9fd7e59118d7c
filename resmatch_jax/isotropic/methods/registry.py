"""Construction of the section method that a config selects."""

from resmatch_jax.isotropic.config import IsotropicConfig
from resmatch_jax.isotropic.methods.base import SectionMethod
from resmatch_jax.isotropic.methods.consistency import ConsistencyMethod
from resmatch_jax.isotropic.methods.initial_state import INITIAL_STATES
from resmatch_jax.isotropic.methods.regression import RegressionMethod
from resmatch_jax.networks.ncsn import NCSN
from resmatch_jax.networks.section_net import SectionNet

OBJECTIVES: dict[str, type[SectionMethod]] = {"regression": RegressionMethod, "consistency": ConsistencyMethod}
ARCHITECTURES: dict[str, type[SectionNet | NCSN]] = {"local": SectionNet, "ncsn": NCSN}


def create_method(config: IsotropicConfig) -> SectionMethod:
    """Return the method of `flow.objective`, with the network of `network.architecture` and x0 of `flow.start`."""
    network = ARCHITECTURES[config.network.architecture](config.network.widths, output_count=2)
    return OBJECTIVES[config.flow.objective](config, network, INITIAL_STATES[config.flow.start])
