# resmatch isotropic STACK --out DIR --config microfm
#
# The pipeline of MicroFM (Zhan et al., CVPR 2026), whose authors trained for 200,000 steps on an H100. This preset has
# not been run to completion; docs/benchmarks-isotropic.md measures its components separately. The paper specifies
# neither the size of the implicit field nor the constants of the loss. The constants are Consistency Flow Matching's.
psf:
  estimator: sfe
  sfe_steps: 20000
prior:
  kind: implicit
  slices: 6
  merged: true
  field_steps: 50000
  field_width: 256
pairs:
  source: slices
  megavoxels: 128
  held_out: 0.2
  patch: [512, 512]
flow:
  objective: consistency
  prior_weight: 0.5
  euler_steps: 2
  segments: 2
  delta: 0.001
  velocity_weight: 0.00001
  boundary: 0.9
network:
  architecture: ncsn
  widths: [32, 64, 64, 64]
training:
  steps: 200000
  batch_size: 12
  optimizer: adam
  learning_rate: 0.0005
  warmup_steps: 5000
  cooldown: 0
  ema: 0.999
