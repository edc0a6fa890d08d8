# @package _global_
# Proximal policy optimisation.
defaults:
  - override /family: ppo

algo:
  agent: ppo
