# resmatch train --config paper-mt_noisy --data DIR/mt_noisy --out RUN
# The authors' code on mt_noisy: 200 epochs of 3200 crops, on its grid of 19 steps.
# It needs an accelerator, and has not been trained to the end here.
preset: paper
network:
  sampling_steps: 19
training:
  steps: 40000
