# @package _global_
# 512,000 steps.
algo:
  hidden: [128]

ppo:
  epochs: 4
  entropy: 0.01

train:
  rounds: 500
  envs: 8
  batch_size: 128
