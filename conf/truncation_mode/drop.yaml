# @package _global_
# Timeouts are never learned from.
truncation_mode: drop
