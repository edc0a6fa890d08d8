# @package _global_
# A safe and a risky way to an exit, and 15 steps to get there.
env:
  id: trunclab/QueueOfCars-v0
  only_for: trunclab/QueueOfCars-v*

train:
  rounds: 2500
  collect: 8
  updates: 4
  warmup: 200
  gamma: 0.99
  target_every: 25
  lr: 2.0e-3
  lr_decay: 1.0
  loss: mse # the exact answers are means, and Huber's loss finds something nearer the median
  grad_clip: null
  epsilon: {start: 1.0, end: 0.3, rounds: 1250}

eval:
  every: 250
  episodes: 100
