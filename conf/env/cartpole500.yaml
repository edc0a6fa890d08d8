# @package _global_
# CartPole with its own reward and its registered limit of 500.
env:
  id: CartPole-v1
  only_for: CartPole-v*

eval:
  episodes: 50
