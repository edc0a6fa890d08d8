# @package _global_
# 500,000 steps. Needs the minatar extra. Other games: env.id=MinAtar/Freeway-v1 and so on.
env:
  id: MinAtar/Breakout-v1
  only_for: "*MinAtar/*"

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
  epsilon: {start: 1.0, end: 0.05, rounds: 6250}

eval:
  episodes: 50
