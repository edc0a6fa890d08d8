# @package _global_
train:
  rounds: 750
  collect: 8
  updates: 4
  warmup: 200
  target_every: 25
  lr: 2.0e-3
  lr_decay: 1.0
  loss: mse # the exact answers are means, and Huber's loss finds something nearer the median
  grad_clip: null
  epsilon: {start: 1.0, end: 1.0, rounds: 375}

eval:
  every: 75
