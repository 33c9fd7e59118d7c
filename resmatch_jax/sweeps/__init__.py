"""Grid and random searches over the settings of `train` or `isotropic`."""
