# @package _global_
# 10,000 steps.
train:
  rounds: 10000
  batch_size: 100
  warmup: 100
