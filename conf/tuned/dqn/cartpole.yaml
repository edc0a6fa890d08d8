# @package _global_
# The protocol of the blog post that this project tests; see docs/results.md.
train:
  rounds: 500
  collect: episode
  updates: 8
  batch_size: 64
  buffer_size: 100000
  warmup: 500
  gamma: 0.98
  target_every: 20
  optimizer: sgd
  lr: 1.0e-3
  lr_decay: 0.0
  normalize_observations: false
  normalize_rewards: false
  epsilon: {start: 0.9, end: 0.01, rounds: 200}
