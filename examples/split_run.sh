#!/usr/bin/env bash
# One evaluation on separate machines that cannot talk to each other and may be interrupted.
#
#   LAUNCH="srun --mem=16G" examples/split_run.sh 8 cohort.zarr --outcome diagnosis --positive AD --out run
#
# LAUNCH is your platform's way to run a command on another machine and wait for it. Without it, the parts run here.
# The run folder must be one that every machine can write, such as a URL.
set -euo pipefail

if [[ $# -lt 2 || ! $1 =~ ^[1-9][0-9]*$ ]]; then
    echo "usage: $0 PARTS COHORT [options of mvdask evaluate]" >&2
    exit 2
fi
parts=$1
shift

evaluate() {
    for _ in $(seq "${ATTEMPTS:-3}"); do
        ${LAUNCH:-} mvdask evaluate "$@" && return  # each attempt resumes from the checkpoints
    done
    return 1
}

for part in $(seq "$parts"); do
    evaluate "$@" --part "$part/$parts" &
done
wait

# The plain command combines the parts, and computes whatever a failed one left undone.
evaluate "$@"
