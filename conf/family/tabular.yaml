# @package _global_
# A table's base settings: 50,000 steps. Each replayed transition moves its entry by lr x its error.
algo:
  agent: tabular
  search: # what experiment=search tries
    train.lr: tag(log, interval(5e-3, 0.2))
    train.n_step: choice(1, 3, 5)
  ignores: [algo.double, algo.dueling, algo.hidden, algo.conv, train.target_every, train.tau,
    train.normalize_observations]

train:
  batch_size: 40
  warmup: 0
  optimizer: sgd
  lr: 0.02
  target_every: 50 # unused, but a part of stored cells' names
  normalize_observations: false
  normalize_rewards: false
