# @package _global_
# Self-play on small turn-based games.
defaults:
  - board_game@_here_: ${script}
