# @package _global_
# A million steps.
train:
  rounds: 488
  collect: 2048
  envs: 4
  lr: 3.0e-4
