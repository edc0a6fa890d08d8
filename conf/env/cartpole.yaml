# @package _global_
# The task of the blog post that this project tests; see docs/results.md.
defaults:
  - override /reward: shaped

env:
  id: CartPole-v1
  only_for: CartPole-v*
  time_limit: 200

eval:
  episodes: 10
