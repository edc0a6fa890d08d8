# @package _global_
# The deadline is part of the task, and the agent sees the remaining time.
truncation_mode: time_aware
