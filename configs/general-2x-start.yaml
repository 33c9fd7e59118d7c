# resmatch train --config general-2x-start --target TARGETS --out RUN_1
# The first stage of the default model's encoder, from random weights. See general-2x.yaml.
preset: general-2x
simulation:
  psf_fwhm_pixels: [1.05, 1.4, 1.8, 2.2, 2.6, 3.0, 3.5, 4.2, 5.0, 6.2, 7.5, 9.5]
  photons: [0.1, 1, 2.5, 5, 8, 13, 22, 40, 70, 120, 220, 400, 3000]
  procedural_count: 500
training:
  steps: 1500
  learning_rate: 0.003
  cooldown: 0.7
  ema: 0.99
  seed: 0
