# @package _global_
train:
  rounds: 1000
  collect: 8
  updates: 4
  warmup: 200
  target_every: 5
  lr: 2.0e-3
  normalize_observations: false
  normalize_rewards: false
  epsilon: {start: 1.0, end: 0.3, rounds: 500}

eval:
  every: 100
