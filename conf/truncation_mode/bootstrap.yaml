# @package _global_
# A timeout's target adds the value of the true next observation.
truncation_mode: bootstrap
