# @package _global_
# Double and dueling at once.
algo:
  double: true
  dueling: true
