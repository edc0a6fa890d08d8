# @package _global_
# 300,000 steps.
algo:
  hidden: [128, 128]

train:
  rounds: 18750
  collect: 16
  updates: 4
  batch_size: 64
  buffer_size: 100000
  gamma: 0.995
  n_step: 3
  target_every: 200
  lr: 1.0e-3
  normalize_observations: false
  normalize_rewards: false
  epsilon: {start: 1.0, end: 0.03, rounds: 3000}
