# resmatch train --config paper --input DIR --target DIR --out RUN
# The authors' network and recipe: 200 epochs of about 3,200 crops, with no EMA and no augmentation.
# It needs an accelerator, and has not been trained to the end here.
network:
  name: paper
  sampling_steps: 20
data:
  augment: false
training:
  steps: 40000
  batch_size: 16
  optimizer: adam
  learning_rate: 1.0e-4
  warmup_steps: 0
  cooldown: 0
  clip_norm: null
  ema: 0
  validations: 40
