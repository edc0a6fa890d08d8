# @package _global_
# PPO's base settings: 102,400 steps, for a small task. It has no use for replay's, the target
# network's or epsilon's, nor for train.updates.
algo:
  agent: ppo

ppo:
  epochs: 10 # passes over a round's steps
  clip: 0.2
  gae_lambda: 0.95
  entropy: 0.0 # the weight of its bonus
  value_weight: 0.5
  initial_std: 1.0 # of Box actions, which run from -1 to 1

train:
  rounds: 100
  collect: 1024
  envs: 4
  lr: 1.0e-3
  grad_clip: 0.5
  normalize_observations: true
  normalize_rewards: true
