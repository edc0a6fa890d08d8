# @package _global_
# Double DQN: the online network picks the next action and the target network values it.
algo:
  agent: dqn
  double: true
  dueling: false
