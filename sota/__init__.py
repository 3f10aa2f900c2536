"""One script per algorithm."""
