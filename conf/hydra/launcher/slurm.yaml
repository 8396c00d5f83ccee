# python -m torchlin -m hydra/launcher=slurm hydra.launcher.partition=NAME ...
defaults:
  - submitit_slurm

timeout_min: 240
cpus_per_task: 2
mem_gb: 8
max_num_timeout: 10 # A job that is requeued continues from its checkpoint.
array_parallelism: 64
setup:
  - export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK MKL_NUM_THREADS=$SLURM_CPUS_PER_TASK
