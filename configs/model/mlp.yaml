id: mlp
