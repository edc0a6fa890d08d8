# @package _global_
# Ablation: only the target takes a timeout for a termination.
truncation_mode: zero_target
