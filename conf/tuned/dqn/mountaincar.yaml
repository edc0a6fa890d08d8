# @package _global_
# 120,000 steps.
algo:
  hidden: [64, 64]

train:
  rounds: 7500
  collect: 16
  updates: 8
  batch_size: 64
  buffer_size: 50000
  gamma: 0.99
  n_step: 5
  target_every: 200
  lr: 2.0e-3
  normalize_observations: false
  normalize_rewards: false
  epsilon: {start: 1.0, end: 0.05, rounds: 1500}
