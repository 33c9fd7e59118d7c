# resmatch train --config general-2x-sampler --init RUN_3 --sampler-only --target TARGETS --out RUN_4
# The default model's sampler. See general-2x.yaml.
preset: general-2x
network:
  sampling_steps: 2
simulation:
  procedural_count: 300
data:
  patch: 64
sampler_fraction: 0.2
training:
  steps: 1400
  learning_rate: 0.002
  cooldown: 0.7
  ema: 0.99
  seed: 3
