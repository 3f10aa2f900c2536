"""Every suite as one kind of batched TorchRL env with agent groups."""

from torchrl_ext.envs.batched import BatchedEnv
from torchrl_ext.envs.factory import EnvMaker, make_env
from torchrl_ext.envs.groups import Group, groups_of
from torchrl_ext.envs.simulator import Simulator

__all__ = ["BatchedEnv", "EnvMaker", "Group", "Simulator", "groups_of", "make_env"]
