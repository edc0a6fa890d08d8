# The atlas's design. A study is one task, algorithm and training limit. It compares `bootstrap` with
# other modes on the final greedy return at the registered limit, and adds seeds from 0 up until
# each comparison is settled or it has `max_seeds`. Every study is reported.
#
# Budgets and spans come from runs of `bootstrap` alone, on seeds from 100 up, as all tuning does. So
# `max_seeds` is 100 on the cheap tasks, and what can be afforded on the rest. The tests hold at every
# number of seeds, so it may be raised at any time.

margin: 0.05 # of a task's span: the smallest difference that matters

modes:
  two: [bootstrap, terminal]
  all: [bootstrap, terminal, last_value, leak, drop, time_aware]

# limits: the registered one, and a quarter of it unless the goal would then be out of reach.
# span: what a random policy scores, and a well trained one.
# role: the rule is formed on the first tasks, and fixed before the others are looked at.
tasks:
  pendulum:
    {title: Pendulum, kind: endless, role: form, limits: [200, 50], span: [-1150, -150],
     words: env=pendulum}
  cartpole:
    {title: CartPole, kind: survival, role: form, limits: [500, 125], span: [20, 500],
     words: env=cartpole500}
  acrobot:
    {title: Acrobot, kind: goal, role: form, limits: [500, 125], span: [-500, -80],
     words: env=acrobot}
  maze:
    {title: Maze, kind: goal, role: form, limits: [200, 100], span: [-200, -54],
     words: env=maze}
  queue:
    {title: Queue of cars, kind: deadline, role: form, limits: [15, 12], span: [0.35, 0.59],
     words: env=queue_of_cars eval.episodes=5000}
  hopper:
    {title: Hopper, kind: survival, role: test, limits: [1000, 250], span: [20, 3200],
     words: env=gym env.id=Hopper-v5 eval.episodes=5 eval.value_episodes=1}
  halfcheetah:
    {title: HalfCheetah, kind: endless, role: test, limits: [1000, 250], span: [-280, 1500],
     words: env=gym env.id=HalfCheetah-v5 eval.episodes=5 eval.value_episodes=1}
  lunarlander:
    {title: LunarLander, kind: goal, role: test, limits: [1000, 250], span: [-180, 240],
     words: env=lunarlander eval.value_episodes=0}
  mountaincar:
    {title: MountainCar, kind: goal, role: test, limits: [200, 150], span: [-200, -100],
     words: env=mountaincar}
  reacher:
    {title: Reacher, kind: endless, role: test, limits: [50, 12], span: [-43, -5],
     words: env=gym env.id=Reacher-v5 eval.episodes=30 eval.value_episodes=1}
  invertedpendulum:
    {title: InvertedPendulum, kind: survival, role: test, limits: [1000, 250], span: [0, 1000],
     words: env=gym env.id=InvertedPendulum-v5 eval.episodes=5 eval.value_episodes=1}

# Each is two studies, one at either limit.
map:
  - {task: pendulum, algo: ppo, modes: all, max_seeds: 100}
  - {task: pendulum, algo: sac, modes: all, max_seeds: 100}
  - {task: cartpole, algo: dqn, modes: two, max_seeds: 100}
  - {task: cartpole, algo: ppo, modes: all, max_seeds: 100}
  - {task: acrobot, algo: dqn, modes: all, max_seeds: 100}
  - {task: acrobot, algo: ppo, modes: all, max_seeds: 100}
  - {task: maze, algo: tabular, modes: two, max_seeds: 20}
  - {task: queue, algo: dqn, modes: all, max_seeds: 100}
  - {task: queue, algo: ppo, modes: all, max_seeds: 100, words: train.rounds=40}
  - {task: hopper, algo: ppo, modes: two, max_seeds: 10, words: train.rounds=150}
  - {task: halfcheetah, algo: ppo, modes: two, max_seeds: 20, words: train.rounds=120}
  - {task: lunarlander, algo: ppo, modes: two, max_seeds: 10, words: train.rounds=200}
  - {task: mountaincar, algo: dqn, modes: two, max_seeds: 100}
  - {task: mountaincar, algo: ppo, modes: all, max_seeds: 100}
  - {task: reacher, algo: ppo, modes: two, max_seeds: 20, words: train.rounds=50}
  - {task: reacher, algo: sac, modes: two, max_seeds: 20, words: train.rounds=10000}
  - {task: invertedpendulum, algo: ppo, modes: two, max_seeds: 20, words: train.rounds=40}
  - {task: invertedpendulum, algo: sac, modes: two, max_seeds: 20, words: train.rounds=15000}

# Each value is a study of `bootstrap` against `terminal`: the map's at that limit, with one change.
sweeps:
  - task: pendulum
    algo: ppo
    limit: 200
    vary: {env.time_limit: [25, 100], train.gamma: [0.9, 0.95, 0.98], train.loss: [huber]}
  # The one choice that rests on a result of the map: at 200, SAC has no settled effect to vary.
  - task: pendulum
    algo: sac
    limit: 50
    vary:
      {env.time_limit: [25, 100], train.gamma: [0.9, 0.95, 0.98], train.buffer_size: [1000, 3000],
       train.loss: [huber]}
  - task: cartpole
    algo: dqn
    limit: 125
    vary: {env.time_limit: [50, 250], train.gamma: [0.95], train.buffer_size: [5000], train.loss: [huber]}
  - {task: cartpole, algo: ppo, limit: 125, vary: {env.time_limit: [25, 50]}}
  - {task: acrobot, algo: dqn, limit: 125, vary: {train.buffer_size: [5000], train.loss: [huber]}}
  - {task: maze, algo: tabular, limit: 200, vary: {train.buffer_size: [100]}}

quick: [cartpole-dqn-500, queue-dqn-15, reacher-ppo-50, reacher-sac-50]

# CleanRL's PPO on HalfCheetah-v4, with its published settings and a fixed number of seeds. A seed's
# score is theirs: the mean return of its last 100 training episodes. Seeds 500 to 509 showed two gaits
# with nothing between 1,850 and 2,300, so a mean over all seeds would say little. Three tests are made,
# two-sided at 5% with Holm's correction: Mann-Whitney on all seeds; Fisher's exact test on how many
# find the fast gait; and Welch's t-test within the slow gait, where the published score lies.
cleanrl:
  seeds: 24
  fast_gait: 2000
  words: env=gym env.id=HalfCheetah-v4 algo=ppo ppo.value_weight=0.25 ppo.value_clip=0.2
    train.rounds=488 train.collect=2048 train.envs=1 train.lr=3e-4 train.grad_clip=0.5
    eval.episodes=5 eval.value_episodes=1 eval.every=null
