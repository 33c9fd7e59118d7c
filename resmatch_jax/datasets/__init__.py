"""Training examples: matched image pairs and random crops."""
