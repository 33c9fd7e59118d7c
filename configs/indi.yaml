# resmatch train --config indi --input DIR --target DIR --out RUN
# InDI in 20 steps, on the paper's U-Net.
# Our own configuration, untrained at this size. docs/baselines.md scores a small one.
network:
  name: indi
  sampling_steps: 20
training:
  steps: 40000
  batch_size: 16
  optimizer: adam
  learning_rate: 1.0e-4
  warmup_steps: 200
