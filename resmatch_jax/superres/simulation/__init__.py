"""Simulated inputs for target images."""
