# @package _global_
# Any Gymnasium task: env=gym env.id=ID. It keeps its own reward and its registered limit, and
# trains with the algorithm's base settings.
env:
  id: null

eval:
  every: 0.25
