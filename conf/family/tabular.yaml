# @package _global_
# A table's base settings: 50,000 steps. Each replayed transition moves its entry by lr x its error.
algo:
  agent: tabular

train:
  batch_size: 40
  warmup: 0
  optimizer: sgd
  lr: 0.02
  grad_clip: null
