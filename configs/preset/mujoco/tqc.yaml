defaults:
  - sac@_here_
