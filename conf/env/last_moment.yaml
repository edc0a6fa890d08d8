# @package _global_
# A jump that pays only on the last of 5 steps.
env:
  id: trunclab/LastMoment-v0
  only_for: trunclab/LastMoment-v*

train:
  rounds: 1000
  collect: 8
  updates: 4
  warmup: 200
  gamma: 0.99
  target_every: 5
  lr: 2.0e-3
  lr_decay: 1.0
  loss: mse # the exact answers are means, and Huber's loss finds something nearer the median
  grad_clip: null
  epsilon: {start: 1.0, end: 0.3, rounds: 500}

eval:
  every: 100
  episodes: 1
