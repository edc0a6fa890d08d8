# @package _global_
# Needs the lunarlander extra.
env:
  id: LunarLander-v3
  only_for: LunarLander-v*

eval:
  episodes: 30
