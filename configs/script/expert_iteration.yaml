# @package _global_
script: torchrl_ext.sota.expert_iteration
