# @package _global_
# Pong with the usual preprocessing. Needs the atari extra.
seeds: 1

env:
  id: ALE/Pong-v5
  only_for: "*ALE/*"
  kwargs: {frameskip: 1} # the wrapper skips frames; ALE itself truncates after 108,000
  wrappers: ["gymnasium.wrappers:AtariPreprocessing"]
  frame_stack: 4

eval:
  episodes: 3
  time_limit: 27000
  value_episodes: 1

checkpoint:
  seconds: 600
