id: hints
kwargs: {}
