# @package _global_
# 300,000 steps with the usual settings, not tuned.
algo:
  hidden: [256, 256]

sac:
  temperature: 1.0

train:
  rounds: 300000
  batch_size: 256
  buffer_size: 300000
  warmup: 5000
  lr: 3.0e-4
  tau: 0.005
  normalize_observations: false
  normalize_rewards: false
