optim.lr: tag(log, interval(1e-6, 3e-4))
epochs: choice(1, 2)
