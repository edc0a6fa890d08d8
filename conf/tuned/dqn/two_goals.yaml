# @package _global_
train:
  rounds: 4000
  collect: 8
  updates: 4
  warmup: 200
  target_every: 25
  lr: 1.0e-3
  normalize_observations: false
  normalize_rewards: false
  epsilon: {start: 1.0, end: 0.3, rounds: 1250}

eval:
  every: 400
