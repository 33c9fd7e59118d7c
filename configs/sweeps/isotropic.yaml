# resmatch sweep configs/sweeps/isotropic.yaml --out SWEEP --stack STACK [--slurm]
# 6 trials: 2 networks at 3 learning rates, ranked on held-out lateral slices. docs/scaling.md describes the format.
isotropic:
  steps: 500
grid:
  widths: [[16, 32], [32, 64]]
  learning_rate: [1e-3, 3e-3, 1e-2]
