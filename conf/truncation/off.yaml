# @package _global_
defaults:
  - override /truncation_mode: terminal

truncation: "off"
