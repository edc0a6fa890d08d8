# @package _global_
# Swing a pendulum up and hold it. It never terminates, so every episode times out, at 200 steps.
env:
  id: Pendulum-v1
  only_for: Pendulum-v*

eval:
  episodes: 50
