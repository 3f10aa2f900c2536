"""Reinforcement learning for language models. It needs the `llm` extra."""
