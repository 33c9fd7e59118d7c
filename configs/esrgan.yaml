# resmatch train --config esrgan --input DIR --target DIR --out RUN
# ESRGAN without the VGG loss, in 6 units for its 23.
# Our own configuration, untrained at this size. docs/baselines.md scores a small one.
network:
  name: esrgan
  blocks: 6
training:
  steps: 40000
  batch_size: 16
  optimizer: adam
  learning_rate: 1.0e-4
  warmup_steps: 200
