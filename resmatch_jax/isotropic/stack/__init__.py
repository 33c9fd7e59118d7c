"""Validation, statistics and the noise model of an input stack."""
