# @package _global_
# config.yaml's base settings are DQN's.
algo:
  agent: dqn
  search: # what experiment=search tries
    train.lr: tag(log, interval(1e-4, 1e-2))
    train.n_step: choice(1, 3, 5)
