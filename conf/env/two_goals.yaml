# @package _global_
# A grid with a near and a far goal, and 3 steps to reach one.
env:
  id: trunclab/TwoGoals-v0
  only_for: trunclab/TwoGoals-v*

train:
  gamma: 0.99

eval:
  episodes: 100
