#!/bin/bash
# Starts a farm on each node of the job, and runs a trainer on the first:
#
#   sbatch deploy/slurm/train.sbatch python deploy/train.py
#
# Submit it from a folder that all nodes share, with `farm` on PATH. The trainer is given
# ENVFARM_LIST, ENVFARM_KEY_FILE and NUM_ENVS, and its exit status is the job's.
#
#SBATCH --job-name=envfarm
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=1:00:00
#SBATCH --no-kill
set -euo pipefail

# What each farm offers, and any other flags of `farm serve`.
farm_flags=(--env CartPole-v1)

if (($# == 0)); then
    echo "Name the trainer: sbatch train.sbatch COMMAND [ARGUMENT]..." >&2
    exit 2
fi

start_farms() {
    local node
    # A step for each farm, so that one can end without the others. With --overlap, the trainer may
    # start steps of its own on the same CPUs. Any GPUs are the trainer's.
    for node in $(scontrol show hostnames "$SLURM_JOB_NODELIST"); do
        srun --job-name=farm --nodelist="$node" --nodes=1 --ntasks=1 --overlap --gpus=0 \
            --cpus-per-task="$SLURM_CPUS_PER_TASK" --input=none \
            farm serve "${farm_flags[@]}" --cpus "$SLURM_CPUS_PER_TASK" \
            --listen 0.0.0.0:0 --register "$ENVFARM_LIST" --key-file "$ENVFARM_KEY_FILE" &
    done
}

# shellcheck disable=SC2317 # The trap calls it.
clean_up() {
    set +e
    scancel --quiet --signal=INT "$SLURM_JOB_ID" # Reaches every step but this script.
    local deadline=$((SECONDS + 10))
    while [[ $(jobs -pr) ]] && ((SECONDS < deadline)); do
        sleep 0.2
    done
    jobs -pr | xargs --no-run-if-empty kill # Farms that hang, or began too late for the signal.
    wait
    rm -rf -- "$folder"
}

folder=$PWD/envfarm-$SLURM_JOB_ID
rm -rf -- "$folder" # A requeued job keeps its number.
mkdir -m 700 -- "$folder"
trap clean_up EXIT
# A job that is cancelled or out of time waits for its trainer, which may be saving a checkpoint.
cancelled=false
trap cancelled=true TERM

export ENVFARM_LIST=$folder/farms/ ENVFARM_KEY_FILE=$folder/farm.key
# One farm's worth of slots stays free, for the envs of a farm that is lost.
export NUM_ENVS=$((SLURM_CPUS_PER_TASK * (SLURM_JOB_NUM_NODES > 1 ? SLURM_JOB_NUM_NODES - 1 : 1)))

farm keygen "$ENVFARM_KEY_FILE"
start_farms
$cancelled || "$@"
