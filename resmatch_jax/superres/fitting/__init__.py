"""Training data, initialization and the training task."""
