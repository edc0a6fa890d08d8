# @package _global_
# The environment's own reward plus a constant. It changes the best policy only if the task terminates.
reward:
  function: trunclab.envs.rewards:with_offset
  kwargs: {offset: 0.0}
