"""MicroFM: an isotropic volume from one stack."""
