"""Where minibatches come from: collectors, and the sources that draw on them."""

from torchrl_ext.data.collection import Collection
from torchrl_ext.data.fast_collector import FastCollector
from torchrl_ext.data.on_policy import OnPolicy
from torchrl_ext.data.replay import Replay
from torchrl_ext.data.source import Minibatch, Source

__all__ = ["Collection", "FastCollector", "Minibatch", "OnPolicy", "Replay", "Source"]
