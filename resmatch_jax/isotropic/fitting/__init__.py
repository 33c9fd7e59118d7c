"""Self-supervised training pairs and per-channel training."""
