# What `tune` searches in a recipe that has no file here, nor one for its script.
optim.lr: tag(log, interval(3e-5, 1e-2))
