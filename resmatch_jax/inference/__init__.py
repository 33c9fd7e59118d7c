"""Tiling, streaming moments and calibration."""
