# @package _global_
# 50,000 steps.
algo:
  hidden: [64, 64]

train:
  rounds: 3125
  collect: 16
  updates: 8
  batch_size: 64
  buffer_size: 50000
  gamma: 0.99
  n_step: 10
  target_every: 100
  lr: 4.0e-3
  normalize_observations: false
  normalize_rewards: false
  epsilon: {start: 1.0, end: 0.15, rounds: 500}
