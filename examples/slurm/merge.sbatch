#!/usr/bin/env bash
#SBATCH --job-name=fpconform-merge
#SBATCH --time=10
# Needs no GPU. It exits 2 and names the shards if any is missing or unfinished.
set -euo pipefail
program=$1 folder=$2 array=$3

exec "$program" merge "$folder/job-$array"-shard-*.json \
  --json "$folder/report.json" --html "$folder/report.html" --junit "$folder/report.xml"
