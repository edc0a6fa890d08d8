# @package _global_
algo:
  agent: tabular
