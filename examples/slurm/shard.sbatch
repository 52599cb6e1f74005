#!/usr/bin/env bash
#SBATCH --job-name=fpconform-shard
#SBATCH --requeue
#SBATCH --open-mode=append
# One task of the array. With --shard slurm, fpconform reads its share from Slurm's variables.
set -euo pipefail
program=$1 folder=$2
shift 2

# The report is named after the array, so that a merge never takes one from an earlier submission.
exec "$program" run "$@" --shard slurm --jobs "${SLURM_CPUS_PER_TASK:-1}" --reproducers "$folder/reproducers" \
  --journal "$folder/shard-$SLURM_ARRAY_TASK_ID.journal" --resume \
  --json "$folder/job-$SLURM_ARRAY_JOB_ID-shard-$SLURM_ARRAY_TASK_ID.json"
