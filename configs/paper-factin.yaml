# resmatch train --config paper-factin --data DIR/factin --out RUN
# The authors' code on factin: 200 epochs of 2800 crops, on its grid of 19 steps.
# It needs an accelerator, and has not been trained to the end here.
preset: paper
network:
  sampling_steps: 19
training:
  steps: 35000
