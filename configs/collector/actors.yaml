name: actors
