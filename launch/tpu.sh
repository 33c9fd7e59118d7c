#!/bin/bash
# Install this checkout on every host of a Cloud TPU VM or pod, and run a resmatch command there:
#   gcloud compute tpus tpu-vm create NAME --zone ZONE --accelerator-type v5litepod-32 --version v2-alpha-tpuv5-lite
#   launch/tpu.sh NAME ZONE train --data gs://BUCKET/data --out gs://BUCKET/run --steps 40000
# After a preemption, create the TPU again, of any size, and repeat the command.
set -euo pipefail
if (($# < 3)); then
    echo "usage: $0 NAME ZONE COMMAND [ARGUMENT...]" >&2
    exit 2
fi
name=$1 zone=$2
shift 2

run_on_all_hosts() {
    gcloud compute tpus tpu-vm ssh "$name" --zone="$zone" --worker=all --command="$1"
}

build_directory=$(mktemp -d)
trap 'rm -r "$build_directory"' EXIT
python3 -m pip wheel --quiet --no-deps --wheel-dir "$build_directory" "$(cd "$(dirname "$0")/.." && pwd)"
wheel=$(basename "$build_directory"/*.whl)
gcloud compute tpus tpu-vm scp "$build_directory/$wheel" "$name:" --zone="$zone" --worker=all

# uv installs the required Python version, independently of the TPU's image.
run_on_all_hosts "python3 -m pip install --quiet --user uv &&
    python3 -m uv venv --quiet --allow-existing --python 3.14 resmatch-env &&
    python3 -m uv pip install --quiet --python resmatch-env --reinstall-package resmatch-jax './${wheel}[tpu,gcs]'"
run_on_all_hosts "RESMATCH_DISTRIBUTED=1 resmatch-env/bin/resmatch $(printf '%q ' "$@")"
