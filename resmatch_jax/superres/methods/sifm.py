"""SIFM (Albergo et al., arXiv 2310.03725): the paper's flow, with the observation plus noise as its initial state."""

from jaxtyping import Array

from resmatch_jax.superres.methods.paper import PaperMethod


class SifmMethod(PaperMethod):
    """`PaperMethod` with x0 = y + ε, where ε is standard normal."""

    def compute_initial_state(self, noise: Array, observed: Array) -> Array:
        return observed + noise
