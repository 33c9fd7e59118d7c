# resmatch train --config indi-1 --input DIR --target DIR --out RUN
# InDI in one step. A model trained as indi serves too, with --steps 1.
preset: indi
network:
  sampling_steps: 1
