suite: remote
id: http://127.0.0.1:1337
kwargs:
  command: null  # starts a server for each address
  timeout: 60  # seconds for one request
  patience: 300  # seconds for a server to start, or to come back
