id: format
kwargs: {}
