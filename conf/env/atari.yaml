# @package _global_
# A million agent steps of Pong with the usual preprocessing, not tuned. Needs the atari extra.
# A frame takes 7 kB, so this buffer takes 0.8 GB a seed.
seeds: 1

env:
  id: ALE/Pong-v5
  only_for: "*ALE/*"
  kwargs: {frameskip: 1} # the wrapper skips frames; ALE itself truncates after 108,000
  wrappers: ["gymnasium.wrappers:AtariPreprocessing"]
  frame_stack: 4

algo:
  hidden: [512]

train:
  rounds: 250000
  batch_size: 32
  warmup: 10000
  target_every: 250
  lr: 1.0e-4
  epsilon: {start: 1.0, end: 0.01, rounds: 25000}

eval:
  episodes: 3
  time_limit: 27000
  value_episodes: 1

checkpoint:
  seconds: 600
