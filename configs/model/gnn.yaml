id: gnn
