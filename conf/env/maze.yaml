# @package _global_
# Pardo et al.'s replay experiment, for algo=tabular: a 20 x 20 maze whose shortest path has 54
# steps, each costing 1, with a limit of 200.
env:
  id: trunclab/Maze-v0
  only_for: trunclab/Maze-v*

train:
  gamma: 1.0

eval:
  episodes: 1
  value_episodes: 0 # undiscounted, a path that misses the goal has no finite value
