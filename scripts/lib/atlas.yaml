# The atlas's design. A study is one task, algorithm and training limit. It compares `bootstrap` with
# other modes on the final greedy return at the registered limit. It has a fixed number of `seeds`, or
# adds seeds until each comparison is settled or it has `max_seeds`. Every study is reported.
#
# Studies use seeds from 0 up. Budgets, spans and offsets come from pilot runs on seeds from 100 up.

margin: 0.05 # the equivalence margin, as a share of a task's span

modes:
  two: [bootstrap, terminal]
  all: [bootstrap, terminal, last_value, leak, drop, time_aware]

# limits: the registered one, and a quarter of it unless the goal would then be out of reach.
# span: what a random policy scores, and a well trained one.
# role: the forecast is formed on the first tasks, and fixed before the others are looked at.
tasks:
  pendulum:
    {title: Pendulum, kind: endless, role: form, limits: [200, 50], span: [-1150, -150],
     words: env=pendulum}
  reacher:
    {title: Reacher, kind: endless, role: form, limits: [50, 12], span: [-43, -5],
     words: env=gym env.id=Reacher-v5 eval.episodes=20 eval.value_episodes=1}
  cartpole:
    {title: CartPole, kind: survival, role: form, limits: [500, 125], span: [20, 500],
     words: env=cartpole500}
  acrobot:
    {title: Acrobot, kind: goal, role: form, limits: [500, 125], span: [-500, -80],
     words: env=acrobot}
  maze:
    {title: Maze, kind: goal, role: form, limits: [200, 100], span: [-200, -54],
     words: env=maze eval.every=null}
  queue:
    {title: Queue of cars, kind: deadline, role: form, limits: [15, 12], span: [0.35, 0.59],
     words: env=queue_of_cars eval.episodes=5000 eval.every=null}
  halfcheetah:
    {title: HalfCheetah, kind: endless, role: test, limits: [1000, 250], span: [-280, 3000],
     words: env=gym env.id=HalfCheetah-v5 eval.episodes=3 eval.value_episodes=1}
  pusher:
    {title: Pusher, kind: endless, role: test, limits: [100], span: [-150, -30],
     words: env=gym env.id=Pusher-v5 eval.episodes=10 eval.value_episodes=1}
  invertedpendulum:
    {title: InvertedPendulum, kind: survival, role: test, limits: [1000, 250], span: [0, 1000],
     words: env=gym env.id=InvertedPendulum-v5 eval.episodes=3 eval.value_episodes=1}
  mountaincar:
    {title: MountainCar, kind: goal, role: test, limits: [200, 150], span: [-200, -100],
     words: env=mountaincar}
  lunarlander:
    {title: LunarLander, kind: goal, role: test, limits: [1000, 250], span: [-180, 240],
     words: env=lunarlander eval.episodes=10 eval.value_episodes=1}
  # These two have their own analysis.
  cleanrl:
    {title: HalfCheetah, kind: endless, role: none, limits: [1000], span: [-280, 3000],
     words: env=gym env.id=HalfCheetah-v4 eval.episodes=5 eval.value_episodes=1 eval.every=null}
  shortpole:
    {title: CartPole, kind: survival, role: none, limits: [500], span: [20, 500],
     words: env=gym eval.episodes=20 eval.value_episodes=1 eval.every=null}

# An entry is a study for each of its `limits`, which are the task's unless it has its own, and for
# each of its `offsets` or named `changes`.
parts:
  map:
    - {task: pendulum, algo: ppo, modes: all, max_seeds: 50}
    - {task: pendulum, algo: sac, modes: all, max_seeds: 40}
    - {task: pendulum, algo: td3, max_seeds: 40}
    - {task: reacher, algo: ppo, max_seeds: 20, words: train.rounds=50}
    - {task: reacher, algo: sac, max_seeds: 20, words: train.rounds=10000}
    - {task: reacher, algo: td3, max_seeds: 20, words: train.rounds=10000}
    - {task: cartpole, algo: dqn, max_seeds: 50}
    - {task: cartpole, algo: ppo, modes: all, max_seeds: 50}
    - {task: acrobot, algo: dqn, modes: all, max_seeds: 30}
    - {task: acrobot, algo: ppo, modes: all, max_seeds: 30}
    - {task: maze, algo: tabular, max_seeds: 20}
    - {task: queue, algo: dqn, modes: all, max_seeds: 30}
    - {task: queue, algo: ppo, modes: all, max_seeds: 30, words: train.rounds=40}
    - {task: halfcheetah, algo: ppo, seeds: 10, words: train.rounds=120}
    - {task: halfcheetah, algo: sac, seeds: 10, words: train.rounds=10000}
    - {task: pusher, algo: ppo, seeds: 10, words: train.rounds=60}
    - {task: pusher, algo: sac, seeds: 10, words: train.rounds=15000}
    - {task: invertedpendulum, algo: ppo, max_seeds: 20, words: train.rounds=40}
    - {task: invertedpendulum, algo: sac, max_seeds: 20, words: train.rounds=15000}
    - {task: mountaincar, algo: dqn, max_seeds: 40}
    - {task: mountaincar, algo: ppo, modes: all, max_seeds: 40}
    - {task: lunarlander, algo: ppo, seeds: 10, words: train.rounds=200}

  # A constant added to every reward; the map has these studies without one. The offsets are about
  # the one that makes a random policy's mean reward 0, and a large one of either sign.
  #
  # The forecast is one number from the evaluations of `bootstrap`, and a threshold. They are chosen on
  # the studies of the `form` tasks, by `forecast_cases` in atlas_rule.py.
  # A study counts as harmed if `terminal` loses over `harm` of the
  # span. The forecast wins if, on the studies of the `test` tasks, it is right in at least 80%, and
  # more often than the rule of limit and discount.
  offsets:
    - {task: pendulum, algo: ppo, limits: [200], seeds: 20, offsets: [-9, 3, 6, 20]}
    - {task: pendulum, algo: sac, limits: [200], seeds: 20, offsets: [-9, 3, 6, 20]}
    - {task: pendulum, algo: ppo, limits: [200], seeds: 10, offsets: [0, 50], gamma: 0.9}
    - {task: pendulum, algo: sac, limits: [200], seeds: 10, offsets: [0, 50], gamma: 0.9}
    - {task: reacher, algo: ppo, limits: [50], seeds: 10, offsets: [-2, 0.8, 4], words: train.rounds=50}
    - {task: reacher, algo: sac, limits: [50], seeds: 10, offsets: [-2, 0.8, 4], words: train.rounds=10000}
    - {task: halfcheetah, algo: ppo, limits: [1000], seeds: 10, offsets: [-10, 10], words: train.rounds=120}
    - {task: halfcheetah, algo: sac, limits: [1000], seeds: 10, offsets: [-10, 10], words: train.rounds=10000}
    - {task: pusher, algo: ppo, seeds: 10, offsets: [1.5, 6], words: train.rounds=60}
    - {task: pusher, algo: sac, seeds: 10, offsets: [1.5, 6], words: train.rounds=15000}

  settings:
    - {task: pendulum, algo: ppo, limits: [100, 25], seeds: 10}
    - {task: pendulum, algo: sac, limits: [100, 25], seeds: 10}
    - {task: pendulum, algo: ppo, limits: [50], seeds: 10, changes: {huber: train.loss=huber}}
    - {task: pendulum, algo: sac, limits: [50], seeds: 20, changes: {huber: train.loss=huber}}
    - {task: maze, algo: tabular, limits: [200], seeds: 10, changes: {small: train.buffer_size=100}}

  # CleanRL's PPO with its published settings. A seed's score is theirs: the mean return of its last
  # 100 training episodes. Seeds 500 to 509 showed two gaits with nothing between 1,850 and 2,300, so a
  # mean over all seeds would say little. Three tests are made, two-sided at 5% with Holm's correction:
  # Mann-Whitney on all seeds; Fisher's exact test on how many score over `fast_gait`; and Welch's
  # t-test within the slow gait, where the published score lies.
  cleanrl:
    - task: cleanrl
      algo: ppo
      seeds: 24
      words: ppo.value_weight=0.25 ppo.value_clip=0.2 train.rounds=488 train.collect=2048
        train.envs=1 train.lr=3e-4 train.grad_clip=0.5

  # Why does `terminal` win on CartPole cut at 50 steps? If it is by damping the values, slow target
  # updates or its effective discount of 0.97 should let `bootstrap` catch up. If it is because late
  # states differ from early ones, its lead should vanish when timeouts strike at random, and a reward
  # for staying near the start should stand in for it.
  shortpole:
    - {task: cartpole, algo: dqn, limits: [50], seeds: 20}
    - {task: shortpole, algo: dqn, limits: [50, 250], seeds: 30, words: env.id=CartPole-v1}
    - {task: shortpole, algo: ddqn, limits: [50], seeds: 30, words: env.id=CartPole-v1}
    - task: shortpole
      algo: dqn
      limits: [50]
      seeds: 30
      words: env.id=CartPole-v1
      changes:
        slow: train.target_every=250
        discount: train.gamma=0.97
        near: reward.function=atlas_cartpole:near_the_start
    - task: shortpole
      algo: dqn
      seeds: 30
      changes:
        random: env.factory=atlas_cartpole:RandomTimeouts +env.kwargs.chance=0.02 +eval.kwargs.chance=0

harm: 0.1
fast_gait: 2000
quick: [cartpole-dqn-500, queue-dqn-15, reacher-ppo-50, reacher-sac-50]
