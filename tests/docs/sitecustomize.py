"""Cuts each run to a few updates, in every process that has this folder on its PYTHONPATH.

The config is first composed and checked as it was typed. A language model becomes a tiny one.
"""

import os
from pathlib import Path

from torchrl_ext.config.resume import saved_config
from torchrl_ext.recipes import Target

as_typed = Target.configure


def shortened(target, *overrides):
    cfg = as_typed(target, *overrides)
    if "task" in cfg:
        cfg.model.id, few = os.environ["TINY_MODEL"], cfg.prompts_per_round * cfg.group_size
    else:
        few = max(cfg.env.num_envs * cfg.get("rollout_steps", 0), 4)
    before = saved_config(Path(cfg.resume)).frames if cfg.resume else cfg.get("warmup_frames", 0)
    cfg.frames = min(cfg.frames, before + few)
    cfg.eval.every, cfg.eval.episodes = 0, min(cfg.eval.episodes, 2)
    if "online" in cfg and cfg.online.after:
        cfg.online.after = min(cfg.online.after, cfg.frames - 1)
    if "dataset" in cfg:
        cfg.dataset.teacher_frames, cfg.dataset.episodes = 1024, 2
    return cfg


Target.configure = shortened
