# resmatch train --config paper-mt --data DIR/mt --out RUN
# The authors' code on mt: 200 epochs of 3200 crops (mt_noisy's number, as the paper gives none for mt), on its grid of 19 steps.
# It needs an accelerator, and has not been trained to the end here.
preset: paper
network:
  sampling_steps: 19
training:
  steps: 40000
