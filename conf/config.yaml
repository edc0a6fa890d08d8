# The base settings, which suit step-based training on a small task. The groups override them in
# this order, and the command line overrides the groups.
defaults:
  - launch
  - _self_
  - reward: native
  - replay: uniform
  - env: cartpole
  - algo: dqn
  - truncation_mode: null
  - truncation: null
  - experiment: null

seeds: 20 # a count, or a list
seed: null # exactly this one seed
out: outputs/${now:%Y-%m-%d_%H-%M-%S_%f}
device: cpu
truncation: null # on is bootstrap, off is terminal
truncation_mode: null # bootstrap, unless `truncation` says otherwise

algo:
  hidden: [64, 64]
  conv: auto # for images: [[channels, kernel, stride], ...]; [] flattens them instead

env:
  id: null
  factory: null # module:function, in place of an id
  kwargs: {}
  wrappers: [] # each module:Class, or {function: module:Class, kwargs: {...}}
  time_limit: null # null keeps the registered limit, none removes it
  frame_stack: 1
  normalize: false # scale bounded observations to [-1, 1]
  only_for: null # a pattern that env.id must match, so no other task inherits these settings

reward:
  kwargs: {}

replay:
  alpha: 0.6 # how strongly priorities count
  beta: 0.4 # the importance weights' exponent at the start; it rises to 1

train:
  rounds: 12500
  collect: 4 # steps a round, or `episode`
  updates: 1
  batch_size: 64
  buffer_size: 100000
  warmup: 1000
  gamma: 0.99
  n_step: 1
  target_every: 100 # updates
  tau: 1.0 # how far the target network moves each time; 1 is a hard copy
  optimizer: adam
  lr: 1.0e-3
  lr_decay: 0.0 # the share of lr that is gone, linearly, by the last round
  loss: huber
  grad_clip: 10.0
  epsilon: {start: 1.0, end: 0.05, rounds: 2500}

eval:
  every: null # rounds; there is always an evaluation at the end
  episodes: 10
  time_limit: null # the training limit
  value_episodes: 5 # rollouts that measure value bias

checkpoint:
  seconds: 60

seeds_per_job: null # null fills the cores
allow_source_change: false
