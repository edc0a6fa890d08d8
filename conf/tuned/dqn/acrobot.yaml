# @package _global_
# 100,000 steps.
algo:
  hidden: [64, 64]

train:
  rounds: 6250
  collect: 16
  updates: 8
  batch_size: 64
  buffer_size: 50000
  gamma: 0.99
  n_step: 5
  target_every: 200
  lr: 1.0e-3
  normalize_observations: false
  normalize_rewards: false
  epsilon: {start: 1.0, end: 0.05, rounds: 750}
