"""Agents as ONNX files."""

from torchrl_ext.deploy.exporting import export

__all__ = ["export"]
