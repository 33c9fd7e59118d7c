"""Predictions aligned with their targets, and the evaluation report."""
