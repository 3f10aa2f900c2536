# @package _global_
# Hanabi for two, with two colours, two cards a hand, three hints and one life.
defaults:
  - hanabi@_here_: ${script}
