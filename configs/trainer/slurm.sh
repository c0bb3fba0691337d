#!/bin/bash
# sbatch configs/trainer/slurm.sh run --config paper/table2
# Two minutes before its limit the job requeues itself. It keeps its id, and so goes on in the same folder.
#SBATCH --job-name=amnesic
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=02:00:00
#SBATCH --requeue
#SBATCH --signal=USR1@120
#SBATCH --open-mode=append
set -euo pipefail

command=${1:?give a subcommand, such as run}
shift
srun --kill-on-bad-exit=1 amnesic "$command" --config trainer/multi-node \
  --trainer.num_nodes "$SLURM_JOB_NUM_NODES" --trainer.devices "$SLURM_NTASKS_PER_NODE" \
  --out "runs/slurm-$SLURM_JOB_ID" "$@"
