"""PSF estimation from the stack itself or from beads."""
