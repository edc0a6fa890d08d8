# @package _global_
env:
  id: Acrobot-v1
  only_for: Acrobot-v*

eval:
  episodes: 100
