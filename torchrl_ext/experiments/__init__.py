"""Many runs at once: grids, and searches for the best setting."""
