# resmatch train --config paper-ccp --data DIR/ccp --out RUN
# The authors' code on ccp: 200 epochs of 3120 crops, on its grid of 19 steps.
# It needs an accelerator, and has not been trained to the end here.
preset: paper
network:
  sampling_steps: 19
training:
  steps: 39000
