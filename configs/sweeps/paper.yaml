# resmatch sweep configs/sweeps/paper.yaml --out SWEEP --slurm
# The paper's full table: 8 trainings on each of its 5 subsets, downloaded to paper/. It has not been run.
# docs/baselines.md describes how to score the results.
train:
  steps: 40000
grid:
  data: [paper/ccp, paper/er, paper/factin, paper/mt, paper/mt_noisy]
  config: [fast, paper, unet, rcan, esrgan, indi, hvae, sifm]
slurm:
  minutes: 240
  gpus: 1
