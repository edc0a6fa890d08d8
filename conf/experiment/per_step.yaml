# @package _global_
# The post read literally: 8 updates after every environment step. The default protocol takes about
# 80,000 steps, of which about 20,000 come while epsilon falls; these schedules match that.
train:
  rounds: 80000
  collect: 1
  updates: 8
  epsilon: {rounds: 20000}
