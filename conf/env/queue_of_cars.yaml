# @package _global_
# A safe and a risky way to an exit, and 15 steps to get there.
env:
  id: trunclab/QueueOfCars-v0
  only_for: trunclab/QueueOfCars-v*

train:
  gamma: 0.99

eval:
  episodes: 100
