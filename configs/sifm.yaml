# resmatch train --config sifm --input DIR --target DIR --out RUN
# The paper's flow and U-Net, started from the observation plus unit noise.
# Our own configuration, untrained at this size. docs/baselines.md scores a small one.
network:
  name: sifm
  sampling_steps: 20
training:
  steps: 40000
  batch_size: 16
  optimizer: adam
  learning_rate: 1.0e-4
  warmup_steps: 200
