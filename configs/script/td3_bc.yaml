# @package _global_
script: torchrl_ext.sota.td3_bc
