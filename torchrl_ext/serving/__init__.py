"""Any env, offered over HTTP."""

from torchrl_ext.serving.server import EnvServer

__all__ = ["EnvServer"]
