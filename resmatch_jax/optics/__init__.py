"""PSFs, image formation and simulated specimens, with no I/O."""
