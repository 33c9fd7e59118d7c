"""ResMatching: posterior super-resolution of planes."""
