# resmatch train --config rcan --input DIR --target DIR --out RUN
# RCAN at the size used in microscopy, with the L1 loss.
# Our own configuration, untrained at this size. docs/baselines.md scores a small one.
network:
  name: rcan
training:
  steps: 40000
  batch_size: 16
  optimizer: adam
  learning_rate: 1.0e-4
  warmup_steps: 200
