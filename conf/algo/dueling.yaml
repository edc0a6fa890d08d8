# @package _global_
# Dueling DQN: Q = V + A - mean over actions of A.
algo:
  agent: dqn
  double: false
  dueling: true
