#!/bin/bash
# A sweep and launch/slurm.sbatch on a real one-node Slurm, with requeueing. As root, with resmatch on the PATH:
#   apt-get install slurmctld slurmd slurm-client && benchmarks/slurm.sh NEW_DIRECTORY
# The cluster has its own network, in which there is only loopback, and its processes end with this script.
set -euo pipefail
if [[ ${2:-} != inside ]]; then
    mkdir "${1:?pass the path of a new directory}"
    exec unshare --net --uts --pid --fork --kill-child --mount-proc "$0" "$(realpath "$1")" inside
fi
launcher=$(realpath "$(dirname "$0")/../launch/slurm.sbatch")
cd "$1"
hostname localhost
ip link set lo up
ip address add 127.0.0.2/8 dev lo  # Slurm's look-ups fail on a host that has only 127.0.0.1

mkdir state spool
export SLURM_CONF=$PWD/slurm.conf RESMATCH_CACHE=$PWD/cache RESMATCH_DISTRIBUTED=0
cat >slurm.conf <<END
ClusterName=private
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
AuthInfo=cred_expire=10
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=2
SlurmdParameters=config_overrides
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/spool
SlurmctldPidFile=$PWD/slurmctld.pid
SlurmdPidFile=$PWD/slurmd.pid
NodeName=localhost NodeAddr=127.0.0.1 CPUs=1 RealMemory=64000
PartitionName=all Nodes=ALL Default=YES State=UP
END
slurmctld -D >slurmctld.log 2>&1 &
slurmd -D >slurmd.log 2>&1 &

wait_until() {
    for _ in {1..1200}; do
        if "$@" >/dev/null 2>&1; then return; fi
        sleep 0.5
    done
    echo "timed out waiting for: $*" >&2
    exit 1
}
is_idle() { [[ $(sinfo --noheader --format %T) == idle && -z $(squeue --noheader) ]]; }
wait_until is_idle

python - <<END
import pathlib, tifffile
from resmatch_jax.optics.phantoms import generate_phantom_2d
pathlib.Path("cells").mkdir()
for seed in range(4):
    tifffile.imwrite(f"cells/{seed}.tif", generate_phantom_2d(128, seed))
END
cat >tiny.yaml <<END
{widths: [8], flow_width: 8, patch: 16, calibration_crops: 0, optimizer: adam, batch_size: 2, steps: 1500,
 checkpoint_seconds: 0.5}
END
# Validation does not change the weights, so the requeued trial must end with the same weights as the other.
cat >sweep.yaml <<END
train: {config: tiny.yaml, target: cells}
grid: {validations: [1, 2]}
slurm: {cpus: 1, minutes: 30}
END

echo "== A sweep, whose first trial receives the time-limit signal"
resmatch sweep sweep.yaml --out sweep --slurm
wait_until compgen -G 'sweep/trials/*/weights.npz'
scancel --signal USR2 "$(squeue --noheader --states running --format %i)"
wait_until is_idle
grep -h "Stopped and saved" sweep/slurm/*.out
grep -h "Requeued job" sweep/slurm/*.out
cut -d, -f1-4 sweep/results.csv
[[ $(grep -c ,done, sweep/results.csv) == 2 ]]

echo "== The same training through the launcher, with the same signal"
job=$(sbatch --parsable --cpus-per-task 1 "$launcher" train --config tiny.yaml --target cells --out run)
wait_until test -e run/weights.npz
scancel --signal TERM "$job"
wait_until is_idle
grep "Stopped and saved" "slurm-$job.out"
scontrol show job "$job" | grep -o -E "JobState=COMPLETED|Restarts=1"

echo "== predict as an array of two"
job=$(sbatch --parsable --cpus-per-task 1 --array 1-2 "$launcher" predict cells --model run --out results)
wait_until is_idle
grep "Wrote 4 files" "slurm-${job}_1.out" "slurm-${job}_2.out"

python - <<END
import glob, numpy
first, *others = (dict(numpy.load(path)) for path in [*glob.glob("sweep/trials/*/weights.npz"), "run/weights.npz"])
numpy.testing.assert_equal(others, [first, first])
assert len(glob.glob("results/*_mean.tif")) == 4
print("The weights of both requeued runs equal those of the uninterrupted run.")
END
