# @package _global_
# -100 on termination, else 1/(t+1)^2. It suits only tasks where termination is failure.
reward:
  function: trunclab.envs.rewards:shaped
