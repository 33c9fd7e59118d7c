"""Image quality and uncertainty metrics."""
