# @package _global_
# Optuna maximises the mean over seeds of the final greedy return. Needs the optuna extra.
defaults:
  - override /hydra/sweeper: optuna

seeds: [1000, 1001, 1002, 1003, 1004] # apart from the seeds that a study reports

hydra:
  sweeper:
    direction: maximize
    n_trials: 20
    n_jobs: 2 # trials at once
    sampler:
      seed: 0
    params: ${oc.select:algo.search,{}} # the algorithm's own ranges
