# @package _global_
# 409,600 steps.
ppo:
  epochs: 4
  gae_lambda: 0.98
  entropy: 0.01

train:
  rounds: 400
  envs: 8
  gamma: 0.999
