"""Fluorescence image restoration with calibrated uncertainty."""

import lazy_loader

__version__ = "0.7.0"

# The exports of __init__.pyi are imported on first use, so that the command line starts without JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
