"""The trainer's weights, in a folder that workers follow."""

from __future__ import annotations

from pathlib import Path

from safetensors.torch import load_file, save_file

from torchrl_ext.llm.generation import LocalGenerator
from torchrl_ext.llm.model import LanguageModel
from torchrl_ext.training.files import PARTIAL, naming_failures


def publish(model: LanguageModel, folder: Path, version: int) -> None:
    """A version's file appears whole and is never written again, so a reader needs no lock."""
    path = folder / f"{version}.safetensors"
    partial = path.with_name(path.name + PARTIAL)
    with naming_failures(path):
        folder.mkdir(exist_ok=True)
        save_file({name: each.contiguous() for name, each in model.weights().items()}, partial)
        partial.replace(path)
        for other in set(folder.iterdir()) - {path}:
            other.unlink()


def follow(folder: Path | str, generator: LocalGenerator) -> None:
    """Give the generator the published weights and their `version`, unless it has them."""
    files = {int(f.stem): f for f in Path(folder).glob("*.safetensors") if f.stem.isdecimal()}
    if files and (version := max(files)) != generator.version:
        try:
            weights = load_file(files[version])
        except (OSError, RuntimeError):
            if files[version].exists():
                raise
            return follow(folder, generator)  # A newer one has taken its place.
        generator.model.load_weights(weights)
        generator.version = version
    return None
