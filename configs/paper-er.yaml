# resmatch train --config paper-er --data DIR/er --out RUN
# The authors' code on er: 200 epochs of 4240 crops, on its grid of 19 steps.
# It needs an accelerator, and has not been trained to the end here.
preset: paper
network:
  sampling_steps: 19
training:
  steps: 53000
