prioritized: true
