# @package _global_
# `terminal` changes both the target and the reward at a timeout. The two in between change one.
hydra:
  sweeper:
    params:
      truncation_mode: bootstrap,zero_target,fail_reward,terminal
