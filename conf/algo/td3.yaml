# @package _global_
# Twin delayed DDPG. It takes SAC's budgets and sizes, on every task.
defaults:
  - override /family: sac

algo:
  agent: td3
  ignores: [algo.double, algo.dueling, train.epsilon, train.lr]
  search: # what experiment=search tries
    td3.actor_lr: tag(log, interval(1e-4, 1e-2))
    td3.critic_lr: tag(log, interval(1e-4, 1e-2))

sac: null

td3:
  actor_lr: 1.0e-3
  critic_lr: 1.0e-3
  policy_delay: 2 # updates of the critics for each of the actor and the target networks
  exploration_noise: 0.1 # standard deviations, of actions that run from -1 to 1
  target_noise: 0.2
  noise_clip: 0.5

train:
  tau: 0.04 # twice SAC's, as the targets move half as often
  warmup: 1000 # with fewer random steps, about one seed in ten stays stuck on Pendulum
