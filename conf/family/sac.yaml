# @package _global_
# SAC's base settings: 20,000 steps, for a small task. It has no use for epsilon's.
algo:
  agent: sac

sac:
  temperature: 1.0 # at the start
  learn_temperature: true
  target_entropy: null # minus the number of elements in an action

train:
  rounds: 20000
  collect: 1
  batch_size: 128
  warmup: 500
  target_every: 1
  tau: 0.005
  lr: 1.0e-3
  lr_decay: 0.0
  grad_clip: null
