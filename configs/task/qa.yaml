id: qa
kwargs: {}
