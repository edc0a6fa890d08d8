# @package _global_
# A million steps, with the settings that CleanRL publishes its scores for.
train:
  rounds: 488
  collect: 2048
  envs: 1
  lr: 3.0e-4
  grad_clip: 0.5
