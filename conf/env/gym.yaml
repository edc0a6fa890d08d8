# @package _global_
# Any Gymnasium task: env=gym env.id=ID. It keeps its own reward and its registered limit, and
# trains with the base settings of config.yaml.
env:
  id: null
