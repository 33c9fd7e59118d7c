"""Flow matching: paths, losses and the integrator. Pure JAX."""
