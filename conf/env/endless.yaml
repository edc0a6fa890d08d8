# @package _global_
# One state, reward 1, limit 5. The value is 10 with truncation on and 3.571 with it off.
env:
  id: trunclab/Endless-v0
  only_for: trunclab/Endless-v*

train:
  rounds: 750
  collect: 8
  updates: 4
  warmup: 200
  gamma: 0.9
  target_every: 25
  lr: 2.0e-3
  lr_decay: 1.0
  loss: mse # the exact answers are means, and Huber's loss finds something nearer the median
  grad_clip: null
  epsilon: {start: 1.0, end: 1.0, rounds: 375}

eval:
  every: 75
  episodes: 1
