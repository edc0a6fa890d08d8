# @package _global_
# A million steps, with the settings that CleanRL publishes its scores for.
ppo:
  value_weight: 0.25 # their 0.5, of a loss that is half the squared error
  value_clip: 0.2

train:
  rounds: 488
  collect: 2048
  envs: 1
  lr: 3.0e-4
  grad_clip: 0.5
