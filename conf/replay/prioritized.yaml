# @package _global_
# Sample in proportion to |TD error|^alpha, and correct with importance weights.
replay:
  prioritized: true
