# @package _global_
critic:
  id: null
  kwargs: null
  hidden: null
  dropout: null
  norm: null
