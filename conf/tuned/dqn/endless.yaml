# @package _global_
train:
  rounds: 750
  collect: 8
  updates: 4
  warmup: 200
  target_every: 25
  lr: 2.0e-3
  normalize_observations: false
  normalize_rewards: false
  epsilon: {start: 1.0, end: 1.0, rounds: 375}

eval:
  every: 75
