"""Recorded transitions: reading Minari, HDF5 and NumPy files, and writing Minari datasets."""

from torchrl_ext.datasets.dataset import Dataset, Episode
from torchrl_ext.datasets.loading import load_dataset
from torchrl_ext.datasets.minari_writer import write_dataset

__all__ = ["Dataset", "Episode", "load_dataset", "write_dataset"]
