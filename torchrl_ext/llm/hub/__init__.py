"""The hub between rollout workers and a trainer. It speaks Atropos's API and imports no torch."""
