# The base settings, which suit step-based training on a small task. The groups override them in
# this order, and the command line overrides the groups. Named on the command line, reward, replay
# and the truncation groups come last.
defaults:
  - launch
  - _self_
  - family: dqn # the algorithm's own base; the algo file chooses it
  - reward: native
  - replay: uniform
  - env: cartpole
  - optional tuned: ${family}/${env}
  - algo: dqn
  - truncation_mode: null
  - truncation: null
  - experiment: null

seeds: 20 # a count, a list, or auto: add seeds until every claim is settled
max_seeds: 300 # where seeds=auto gives up
compare: null # the swept key whose values are tested against each other; by default truncation_mode
claims: null # those to settle, of [stability, speed, performance]; by default all three
margin: null # the smallest difference in return that matters; by default 2.5% of the task's scale
settle: null # overall: seeds=auto stops once the verdicts over the whole sweep are settled; or each
seed: null # exactly this one seed; a sweep of seeds makes one cell
out: outputs/${now:%Y-%m-%d_%H-%M-%S_%f} # hydra.run.dir and hydra.sweep.dir work too
device: cpu # or cuda
fast: true # false trains one seed at a time, as plain torch
truncation: null # on is bootstrap, off is terminal
truncation_mode: null # bootstrap, unless `truncation` says otherwise

algo:
  agent: dqn # dqn, tabular, ppo, sac, td3, or your own module:Class
  double: false
  dueling: false
  network: null # your own module:Class
  objective: null # your own module:function, in place of the whole loss
  kwargs: {} # settings of your own agent, network, objective or loss
  name: null # what reports call it
  hidden: [64, 64]
  # For images: [[channels, kernel, stride], ...], or [] to flatten them. auto is the Atari DQN's three
  # layers for sides of 36 or more, and else 16 filters of 3 x 3.
  conv: auto
  ignores: [] # settings that this algorithm has no use for, and so refuses

env:
  id: null
  factory: null # module:function, in place of an id
  kwargs: {}
  wrappers: [] # each module:Class, or {function: module:Class, kwargs: {...}}
  time_limit: null # null keeps the task's own limit, none removes it
  timeout_at: null # a termination on this step is a mislabelled timeout
  frame_stack: 1 # show the last so many observations
  normalize: false # scale bounded observations to [-1, 1], where train.normalize_observations is off
  action_bound: null # the largest size of a Box action, if its bounds overstate it
  log_info: [] # keys of an episode's last info, to log
  only_for: null # a pattern that env.id must match, so no other task inherits these settings

reward:
  kwargs: {}

replay:
  prioritized: false
  alpha: 0.6 # how strongly priorities count
  beta: 0.4 # the importance weights' exponent at the start; it rises to 1, and a batch's largest weight is 1

train:
  steps: null # the budget in environment steps, rounded up to whole rounds; schedules follow it
  rounds: 12500
  collect: 4 # steps a round, or `episode`
  envs: 1 # environments a seed, which share those steps
  updates: 1 # gradient steps a round
  batch_size: 64
  buffer_size: 100000
  warmup: 1000 # transitions that are stored before the first update
  gamma: 0.99
  n_step: 1 # a window stops at an episode's end, and discounts by the steps that it took
  target_every: 25 # updates between target updates
  tau: 1.0 # how far the target network moves each time; 1 is a hard copy
  optimizer: adam # or sgd
  lr: 1.0e-3
  lr_decay: 1.0 # the share of lr that is gone, linearly, by the last round
  loss: mse # mse, huber, or your own module:function
  grad_clip: null # the largest norm; a clip takes a timeout's rare, large error for an outlier
  # Both statistics change only between rounds, and are stored with the policy.
  # Each element is standardised and clipped at 10; a constant one is 0. Without it, bytes are divided by 255.
  normalize_observations: true
  # Divide by the standard deviation of the discounted return, or by a tenth of its mean if that is larger.
  normalize_rewards: true
  epsilon: {start: 1.0, end: 0.05, rounds: 2500} # a linear schedule

eval:
  every: null # rounds, or a share of them; there is always an evaluation at the end
  # A count, or auto: until there are 50 and the standard error is 1% of the range of returns. The final
  # evaluation plays at least 5 and may take 15% of the training steps. An earlier one plays at least 2, may
  # take 5% of the steps since the last, and has a fifth of the value rollouts. A random policy plays at
  # least 5, within 5%.
  episodes: auto
  kwargs: {} # changes to env.kwargs for evaluation alone, such as held-out data
  time_limit: null # the training limit
  value_episodes: 5 # rollouts that measure value bias; 0 turns that off

checkpoint:
  seconds: 60 # between checkpoints of an unfinished run

seeds_per_job: null # null fills the cores
hang_seconds: 600 # a job that makes no step or update for this long is given up; null waits
allow_source_change: false # continue a study although its code has changed
