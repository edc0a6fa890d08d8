# @package _global_
# A million agent steps, not tuned. A frame takes 7 kB, so this buffer takes 0.8 GB a seed.
algo:
  hidden: [512]

train:
  rounds: 250000
  batch_size: 32
  warmup: 10000
  target_every: 250
  lr: 1.0e-4
  lr_decay: 0.0
  normalize_observations: false
  normalize_rewards: false
  epsilon: {start: 1.0, end: 0.01, rounds: 25000}
