# @package _global_
# The post read literally: 8 updates after every environment step. Its schedules keep their
# lengths in episodes of about 160 and 100 steps, as the default protocol has them.
train:
  rounds: 80000
  collect: 1
  updates: 8
  epsilon: {rounds: 20000}
