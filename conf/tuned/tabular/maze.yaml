# @package _global_
# 500,000 steps, with 10 replayed transitions after each.
train:
  rounds: 500000
  collect: 1
  batch_size: 10
  buffer_size: 1000000
  lr: 0.1
  lr_decay: 0.0
  epsilon: {start: 0.1, end: 0.1, rounds: 0}
