# @package _global_
script: torchrl_ext.sota.grpo
