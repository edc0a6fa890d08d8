# @package _global_
# A timeout is taken for a termination, by the target and by the reward function.
truncation_mode: terminal
