# resmatch sweep configs/sweeps/learning-rate.yaml --out SWEEP --input DIR --target DIR [--slurm]
# 8 trials: each of 2 networks at the same 4 random learning rates. docs/scaling.md describes the format.
train:
  config: fast
  steps: 500
grid:
  widths: [[48, 64], [64, 80, 96]]
random:
  learning_rate: {log_uniform: [3.0e-4, 1.0e-2]}
draws: 4
slurm:
  minutes: 30
  gpus: 1
