# @package _global_
# Hop forwards without falling, for up to 1,000 steps. Needs the mujoco extra.
seeds: 5

env:
  id: Hopper-v5
  only_for: Hopper-v*

eval:
  value_episodes: 2
