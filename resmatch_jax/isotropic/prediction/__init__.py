"""Tiled restoration of a volume."""
