# @package _global_
# A million agent steps with the usual settings, not tuned.
algo:
  hidden: [512]

ppo:
  epochs: 4
  clip: 0.1
  entropy: 0.01

train:
  rounds: 1000
  envs: 8
  batch_size: 256
  lr: 2.5e-4
  normalize_observations: false
