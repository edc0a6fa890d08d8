# @package _global_
# One state, reward 1, limit 5. The value is 10 with truncation on and 3.571 with it off.
env:
  id: trunclab/Endless-v0
  only_for: trunclab/Endless-v*

train:
  gamma: 0.9

eval:
  episodes: 1
