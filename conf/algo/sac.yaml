# @package _global_
# Soft actor-critic.
defaults:
  - override /family: sac

algo:
  agent: sac
