# @package _global_
# config.yaml's base settings are DQN's.
algo:
  agent: dqn
