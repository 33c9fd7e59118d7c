"""Super-resolution methods, one per module, and their registry."""
