# @package _global_
script: torchrl_ext.sota.r2d2
