# @package _global_
# The environment's own reward. +reward.kwargs.offset=5 adds 5 to it at every step.
reward:
  function: trunclab.envs.rewards:native
