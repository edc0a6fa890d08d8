# @package _global_
algo:
  agent: sac

sac:
  temperature: 1.0
  learn_temperature: true
  target_entropy: null
