# @package _global_
# Soft actor-critic.
defaults:
  - override /family: sac

algo:
  agent: sac
  search: # what experiment=search tries
    train.lr: tag(log, interval(1e-4, 1e-2))
    train.tau: tag(log, interval(0.005, 0.05))
