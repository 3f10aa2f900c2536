id: cnn
