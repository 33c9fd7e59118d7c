# resmatch train --config general-2x-cooldown --init RUN_2 --target TARGETS --out RUN_3
# The last stage of the default model's encoder. See general-2x.yaml.
preset: general-2x
simulation:
  procedural_count: 800
training:
  steps: 3000
  learning_rate: 0.0009
  cooldown: 1
  seed: 2
