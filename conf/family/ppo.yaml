# @package _global_
algo:
  agent: ppo

ppo:
  epochs: 10
  clip: 0.2
  gae_lambda: 0.95
  entropy: 0.0
  value_weight: 0.5
  initial_std: 1.0
