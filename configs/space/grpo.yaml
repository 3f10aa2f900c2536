optim.lr: tag(log, interval(1e-6, 3e-4))
kl_coeff: choice(0.0, 0.01, 0.1)
