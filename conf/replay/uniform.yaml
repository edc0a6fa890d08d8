# @package _global_
replay:
  prioritized: false
