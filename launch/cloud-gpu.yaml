# Training on a spot GPU machine, as a SkyPilot managed job. From the root of this checkout:
#   sky jobs launch launch/cloud-gpu.yaml --env DATA=gs://BUCKET/data --env OUT=gs://BUCKET/run
# After a preemption SkyPilot provisions another machine and repeats `run`, which resumes from OUT.
name: resmatch
workdir: .

resources:
  infra: gcp
  accelerators: L4:1
  use_spot: true

envs:
  DATA: ""
  OUT: ""
  CONFIG: fast
  STEPS: "20000"

setup: |
  set -e
  pip install uv
  uv venv --allow-existing --python 3.14 ~/resmatch-env
  uv pip install --python ~/resmatch-env ".[cuda,gcs]"

run: |
  # JAX_PLATFORMS makes a missing GPU an error. By default JAX would fall back to the CPU.
  JAX_PLATFORMS=cuda,cpu ~/resmatch-env/bin/resmatch train --config "$CONFIG" --steps "$STEPS" \
    --data "${DATA:?pass --env DATA=gs://...}" --out "${OUT:?pass --env OUT=gs://...}"
