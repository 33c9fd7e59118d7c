# resmatch train --config unet --input DIR --target DIR --out RUN
# CARE's residual U-Net, with the L1 loss.
# Our own configuration, untrained at this size. docs/baselines.md scores a small one.
network:
  name: unet
training:
  steps: 40000
  batch_size: 16
  optimizer: adam
  learning_rate: 4.0e-4
  warmup_steps: 200
