# resmatch train --config richardson-lucy --input DIR --target DIR --out RUN
# Ten iterations, with the PSF, the smoothing and the units fitted to the pairs. docs/baselines.md has its score.
network:
  name: richardson-lucy
  sampling_steps: 10
training:
  steps: 500
  optimizer: adam
  learning_rate: 0.03
