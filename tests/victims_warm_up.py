"""Imported by the server of `victims`: what each run would otherwise load on first use."""

import functools
import gc
import importlib
import io
import os
import threading

import torch
from fault_cases import FAMILIES
from matplotlib.figure import Figure
from tqdm import tqdm

from torchrl_ext import registry
from torchrl_ext.config import compose

for name in os.environ["FAMILIES"].split(","):
    family = FAMILIES[name]
    for module in (
        compose(*family.settings).script,
        family.step.rsplit(".", 2)[0],
        *family.imports,
    ):
        importlib.import_module(module)
registry.entry_points = functools.cache(registry.entry_points)
for kind in (registry.envs, registry.models):
    kind.find("")
tqdm.set_lock(threading.RLock())  # Its default is a semaphore, which each kill would leak.
torch.optim.Adam([torch.zeros(1)])
figure = Figure()
figure.subplots().set_title("warm")
figure.savefig(io.BytesIO(), format="png")
gc.collect()
gc.freeze()
