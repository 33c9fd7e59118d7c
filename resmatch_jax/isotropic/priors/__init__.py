"""Volume priors, which are fitted to a stack through the PSF."""
