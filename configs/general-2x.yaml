# resmatch train --config general-2x --init RUN_1 --target TARGETS --out RUN_2
# The main stage of the default model's encoder. The model card lists all stages, with their data, hardware and time:
# resmatch_jax/shipped/general-2x/README.md. A list gives the evenly spaced quantiles of a distribution.
network:
  widths: [64, 96, 128]
  blocks: 2
  flow_width: 64
  sampling_steps: 4
simulation:
  target_psf_ratio: 0.5
  psf_fwhm: 0.2
  psf_fwhm_pixels: [1.05, 1.3, 1.6, 2.0, 2.4, 2.9, 3.4, 4.1, 5.0, 6.0, 7.3, 8.6, 12]
  confocality: [0, 0, 0, 0, 0, 1, 1, 1]
  psf_ellipticity: [0, 0, 0, 0, 0.1, 0.35]
  haze: [0, 0, 0, 0, 0.3, 0.8]
  haze_width: [0.3, 0.9, 2.5]
  photons: [0.1, 1, 2.5, 5, 8, 13, 22, 40, 70, 120, 220, 400, 6000]
  read_noise: [0, 0.5, 1, 1.5, 2, 3, 8]
  stripes: [0, 0, 0, 0.1, 0.35]
  noise_blur: [0, 0, 0, 0, 0, 0, 0, 0, 0.4, 1, 2]
  quantization: [0, 0, 0, 0, 0, 0.1, 0.4, 1.5]
  clipped_fraction: [0, 0, 0, 0, 0, 0, 0, 0, 0.5, 0.9]
  baseline: [0, 0, 0.05, 0.15, 0.5, 4]
  defect_probability: 0.06
  psf_known_probability: 0.25
  target_zoom: [0.7, 1, 1, 1, 1, 1.25, 1.6, 2]
  procedural_fraction: 0.5
  procedural_count: 1200
data:
  patch: 96
  calibration_crops: 0
sampler_fraction: 0
training:
  steps: 6400
  batch_size: 8
  learning_rate: 0.0015
  warmup_steps: 50
  cooldown: 0
  weight_decay: 0.05
  ema: 0.998
  seed: 1
  checkpoint_seconds: 300
