# @package _global_
# Deep Q-learning.
algo:
  double: false
  dueling: false
