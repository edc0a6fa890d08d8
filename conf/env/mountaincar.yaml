# @package _global_
env:
  id: MountainCar-v0
  only_for: MountainCar-v*
  normalize: true

eval:
  episodes: 100
