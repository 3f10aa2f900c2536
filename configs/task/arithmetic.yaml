id: arithmetic
kwargs: {}
