id: deepsets
