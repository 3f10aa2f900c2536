memory: lstm
