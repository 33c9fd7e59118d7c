# resmatch train --config hvae --input DIR --target DIR --out RUN
# A ladder VAE of four levels.
# Our own configuration, untrained at this size. docs/baselines.md scores a small one.
network:
  name: hvae
training:
  steps: 40000
  batch_size: 16
  optimizer: adam
  learning_rate: 3.0e-4
  warmup_steps: 200
