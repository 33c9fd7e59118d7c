"""A package, so that processes which the tests start import these helpers and no installed `tests`."""
