# @package _global_
# Needs the minatar extra. Other games: env.id=MinAtar/Freeway-v1 and so on.
env:
  id: MinAtar/Breakout-v1
  only_for: "*MinAtar/*"

eval:
  episodes: 50
