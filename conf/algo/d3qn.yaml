# @package _global_
# Double and dueling at once.
algo:
  agent: dqn
  double: true
  dueling: true
