"""The update step, and the run around it: evaluation, logs and checkpoints."""

from torchrl_ext.schedules import Scheduled
from torchrl_ext.training.phases import Descent, Every
from torchrl_ext.training.run import Run
from torchrl_ext.training.update import Learner, Update

__all__ = ["Descent", "Every", "Learner", "Run", "Scheduled", "Update"]
