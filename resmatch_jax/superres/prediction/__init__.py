"""Input validation, tiled prediction and post-processing."""
