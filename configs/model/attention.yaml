id: attention
