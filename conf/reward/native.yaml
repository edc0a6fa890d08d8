# @package _global_
# The environment's own reward.
reward:
  function: trunclab.envs.rewards:native
