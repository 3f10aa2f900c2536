sequences: true
