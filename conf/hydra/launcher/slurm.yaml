# hydra/launcher=slurm: one array job for each 25 seeds of a cell. Needs the slurm extra.
# Add your cluster's hydra.launcher.partition and hydra.launcher.account.
defaults:
  - submitit_slurm

timeout_min: 240
cpus_per_task: 1
mem_gb: 4
signal_delay_s: 120 # time to save before the limit
max_num_timeout: 20 # requeues after reaching the limit; pre-emptions do not count
array_parallelism: 256
additional_parameters: {requeue: true}
