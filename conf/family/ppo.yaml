# @package _global_
# PPO's base settings: 102,400 steps, for a small task.
algo:
  agent: ppo
  search: # what experiment=search tries
    train.lr: tag(log, interval(1e-4, 1e-2))
    ppo.epochs: choice(4, 10, 20)
    ppo.gae_lambda: choice(0.9, 0.95, 0.98)
  ignores: [algo.double, algo.dueling, replay, train.updates, train.buffer_size, train.warmup,
    train.n_step, train.target_every, train.tau, train.epsilon]

ppo:
  epochs: 10 # passes over a round's steps, in minibatches of train.batch_size
  clip: 0.2 # of the probability ratio
  gae_lambda: 0.95
  entropy: 0.0 # the weight of its bonus
  value_weight: 0.5 # of the critic's loss
  value_clip: null # how far a value may move in a round, in normalised units; 0.2 needs rewards near 0
  initial_std: 1.0 # of Box actions, which run from -1 to 1

train:
  rounds: 100
  collect: 1024
  envs: 4
  lr: 1.0e-3
  target_every: 50 # unused, but a part of stored cells' names
