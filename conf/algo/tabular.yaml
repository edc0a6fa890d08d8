# @package _global_
# Tabular Q-learning.
defaults:
  - override /family: tabular

algo:
  agent: tabular
