# @package _global_
# SAC's base settings: 20,000 steps, for a small task.
algo:
  agent: sac
  ignores: [algo.double, algo.dueling, train.epsilon]

sac:
  temperature: 0.1 # at the start, against normalised rewards
  learn_temperature: true
  target_entropy: null # minus the number of elements in an action

train:
  rounds: 20000
  collect: 1
  batch_size: 128
  warmup: 500
  target_every: 1
  tau: 0.02 # 400 backups in all, as a discount of 0.99 needs
  lr: 1.0e-3
  lr_decay: 0.0
