#!/bin/bash
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --time=24:00:00
#SBATCH --signal=TERM@120
#SBATCH --requeue
#SBATCH --open-mode=append
# Submit with tacitflow's own flags: sbatch docs/slurm.sh -c base_kitti --data /datasets
# Two minutes before the time limit, Slurm signals torchrun, which passes the signal on, and the run saves.
# torchrun kills the ranks --shutdown-timeout seconds later, so raise that number together with the one in --signal.
# A pre-empted job is queued again with the same id. After a time limit, submit again with RUN_DIR set to the same folder.

first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
srun torchrun --nnodes "$SLURM_JOB_NUM_NODES" --nproc-per-node "$SLURM_GPUS_ON_NODE" --max-restarts 3 \
    --rdzv-backend c10d --rdzv-endpoint "$first_node:${PORT:-29400}" --rdzv-id "$SLURM_JOB_ID" \
    --shutdown-timeout 115 --signals-to-handle SIGTERM,SIGINT,SIGHUP,SIGQUIT,SIGUSR1 \
    -m tacitflow --run-dir "${RUN_DIR:-results/job_$SLURM_JOB_ID}" "$@"
