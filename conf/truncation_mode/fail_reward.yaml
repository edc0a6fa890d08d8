# @package _global_
# Ablation: only the reward function takes a timeout for a termination.
truncation_mode: fail_reward
