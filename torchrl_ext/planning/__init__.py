"""Policies that search a learned or known model at every step, and act as loaded agents do."""

from torchrl_ext.planning.known import with_env, with_model
from torchrl_ext.planning.learned import load
from torchrl_ext.planning.search import CEM, MPPI

__all__ = ["CEM", "MPPI", "load", "with_env", "with_model"]
