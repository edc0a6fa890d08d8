# @package _global_
# Deep Q-learning.
algo:
  agent: dqn
  double: false
  dueling: false
