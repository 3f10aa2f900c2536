suite: bandit
id: linear
