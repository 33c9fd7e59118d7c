# resmatch train --config widefield-2x-sampler --init RUN_1 --sampler-only --target BIOSR_SIM --out RUN_2
# The specialist's sampler. See widefield-2x.yaml.
preset: widefield-2x
network:
  sampling_steps: 2
data:
  patch: 64
sampler_fraction: 0.2
training:
  steps: 1800
  weight_decay: 0.05
  ema: 0.99
  seed: 1
