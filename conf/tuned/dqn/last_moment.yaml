# @package _global_
train:
  rounds: 1000
  collect: 8
  updates: 4
  warmup: 200
  target_every: 5
  lr: 2.0e-3
  lr_decay: 1.0
  loss: mse # the exact answers are means, and Huber's loss finds something nearer the median
  grad_clip: null
  epsilon: {start: 1.0, end: 0.3, rounds: 500}

eval:
  every: 100
