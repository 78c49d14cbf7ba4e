#!/bin/bash
# Usage, from the checkout: sbatch configs/slurm.sbatch --config scut5500 --data PATH --workdir RUN
# Run `make install CUDA=1` and `fbp fetch` on a login node first. See docs/cluster.md.
#SBATCH --job-name=fbp
#SBATCH --nodes=1
# A node's tasks share its GPUs equally.
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --mem-per-cpu=4G
#SBATCH --time=02:00:00
# SIGTERM makes the job save. The same command, submitted again or requeued, goes on from there.
#SBATCH --signal=TERM@120
#SBATCH --requeue
#SBATCH --open-mode=append

set -euo pipefail
: "${FBP_CACHE_DIR:?Set FBP_CACHE_DIR to the folder that fbp fetch filled, on a disk that every node sees.}"
export HF_HUB_OFFLINE=1

# In Slurm 22.05, srun does not inherit --cpus-per-task.
srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" --kill-on-bad-exit=1 .venv/bin/fbp train "$@"
