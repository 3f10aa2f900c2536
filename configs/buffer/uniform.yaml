prioritized: false
