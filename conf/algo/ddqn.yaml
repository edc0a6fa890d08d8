# @package _global_
# Double DQN: the online network picks the next action and the target network values it.
algo:
  double: true
  dueling: false
