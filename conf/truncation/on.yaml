# @package _global_
defaults:
  - override /truncation_mode: bootstrap

truncation: "on"
