#!/bin/bash
# Runs a resmatch command on Slurm. Activate the Python environment, and pass the resources to sbatch:
#   sbatch --gpus-per-node 4 --nodes 2 launch/slurm.sbatch train --data DIR --out RUN --steps 40000
#   sbatch --gpus-per-node 1 --array 0-15 launch/slurm.sbatch predict DIR --out RESULTS
#   sbatch --gpus-per-node 1 --array 0-7 launch/slurm.sbatch sweep FILE --out SWEEP
#SBATCH --job-name=resmatch
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=4:00:00
#SBATCH --signal=TERM@120
#SBATCH --requeue
#SBATCH --open-mode=append
# shellcheck disable=SC2153  # Slurm sets the variables
set -u

job=$SLURM_JOB_ID
if [[ -v SLURM_ARRAY_TASK_ID ]]; then
    job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
    if [[ $1 == sweep ]]; then
        set -- "$@" --index "$SLURM_ARRAY_TASK_ID"
    elif [[ $1 == predict ]] && ((SLURM_ARRAY_TASK_MAX - SLURM_ARRAY_TASK_MIN + 1 == SLURM_ARRAY_TASK_COUNT)); then
        set -- "$@" --shard $((SLURM_ARRAY_TASK_ID - SLURM_ARRAY_TASK_MIN)) "$SLURM_ARRAY_TASK_COUNT"
    else
        echo "A job array must run sweep, or predict with a contiguous range such as --array 0-15." >&2
        exit 2
    fi
fi

srun --cpus-per-task="$SLURM_CPUS_PER_TASK" resmatch "$@"
status=$?
# Status 143: the command saved after the time-limit signal. A cancelled job does not reach this line.
if ((status == 143)); then
    scontrol requeue "$job"
fi
exit "$status"
