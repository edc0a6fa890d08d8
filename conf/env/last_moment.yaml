# @package _global_
# A jump that pays only on the last of 5 steps.
env:
  id: trunclab/LastMoment-v0
  only_for: trunclab/LastMoment-v*

train:
  gamma: 0.99

eval:
  episodes: 1
