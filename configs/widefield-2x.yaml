# resmatch train --config widefield-2x --init general-2x --target BIOSR_SIM --out RUN_1
# The specialist's encoder. BIOSR_SIM holds {ccp,er,factin,mt}/{train,val}/ with BioSR's SIM fields. The model card has
# the hardware and time: resmatch_jax/shipped/widefield-2x/README.md.
# A list gives the evenly spaced quantiles of a distribution.
network:
  widths: [64, 96, 128]
  blocks: 2
  flow_width: 64
  sampling_steps: 4
simulation:
  input_pixel_size: [0.05, 0.0626, 0.0626, 0.0626, 0.0626, 0.0626, 0.0626, 0.0626, 0.0626, 0.065, 0.08, 0.11]
  psf_fwhm: [0.17, 0.189, 0.191, 0.192, 0.192, 0.193, 0.193, 0.194, 0.195, 0.2, 0.28]
  haze: [0.22, 0.35, 0.36, 0.36, 0.37, 0.38, 0.39, 0.4, 0.42, 0.5]
  haze_width: [0.75, 0.88, 0.9, 0.92, 1.1]
  photons: [0.01, 0.5, 1, 2, 3, 5, 8, 13, 22, 45, 110, 300, 1000, 5000]
  read_noise: [0.5, 1.5, 2.5, 4, 7, 20]
  stripes: [0, 0.05, 0.15, 0.35]
  crosstalk: [0, 0, 0, 0.1, 0.5]
  quantization: [0, 0, 0, 0, 0, 0, 0.3, 1]
  background: [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0.03, 0.4]
  diffuse: [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0.3, 3]
  defect_probability: 0.04
data:
  patch: 96
  calibration_crops: 0
sampler_fraction: 0
training:
  steps: 5200
  batch_size: 8
  learning_rate: 0.0015
  warmup_steps: 100
  weight_decay: 0.05
  ema: 0.996
  validations: 8
  checkpoint_seconds: 300
