"""A worker that only reports: each line of input is a step and a reward."""

import sys
from pathlib import Path

from hub_tools import ListLog

from torchrl_ext.llm.metrics import Metrics

address, name, folder = sys.argv[1:]
metrics = Metrics(address, "run", "sums", name, lambda: ListLog(Path(folder)))
for line in sys.stdin:
    step, reward = line.split()
    metrics.record(int(step), {"reward": float(reward)})
    metrics.flush()
metrics.close()
