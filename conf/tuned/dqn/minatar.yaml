# @package _global_
# 500,000 steps.
algo:
  hidden: [128]

train:
  rounds: 31250
  collect: 16
  updates: 4
  batch_size: 32
  warmup: 5000
  target_every: 250
  lr: 5.0e-4
  lr_decay: 0.0
  normalize_observations: false
  normalize_rewards: false
  epsilon: {start: 1.0, end: 0.05, rounds: 6250}
