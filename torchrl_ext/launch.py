"""A recipe on the command line: one run, or a Hydra sweep."""

from __future__ import annotations

import functools
import hashlib
import os
import re
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from unittest import mock

import hydra
from hydra._internal.utils import get_args_parser
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from torchrl_ext.config import overrides as typed
from torchrl_ext.config.compose import CONFIGS
from torchrl_ext.config.resume import saved_config
from torchrl_ext.errors import UsageError, exit_on_mistake, notify
from torchrl_ext.recipes import Recipe, configure, start

_LONGEST_JOB_NAME = 120


def launch(recipe: Recipe | str, argv: Sequence[str]) -> None:
    own = recipe if isinstance(recipe, Recipe) else None
    with exit_on_mistake():
        args = get_args_parser().parse_intermixed_args(argv)
        name = args.config_name or (recipe.name if isinstance(recipe, Recipe) else recipe)
        config_dir = args.config_dir or args.config_path or (own and own.config_dir)
        only_shows = args.help or args.hydra_help or args.cfg or args.info or args.shell_completion
        if not (args.multirun or only_shows):
            _train(configure(name, own, tuple(args.overrides), config_dir), own, config_dir)
            return

        # Composing one job first turns Hydra's errors into ones that name the nearest choice.
        parsed = typed.parse(args.overrides)
        swept = [override.key_or_group for override in parsed if override.is_sweep_override()]
        first_job = tuple(
            f"{o.get_key_element()}={next(o.sweep_string_iterator())}"
            if o.is_sweep_override()
            else str(o.input_line)
            for o in parsed
        )
        first = configure(name, own, first_job, config_dir)
        if args.multirun and first.resume:
            raise UsageError("To go on with a sweep, run it again with the same `out`.")
        out = Path(first.out or f"runs/{name}-sweep-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}")
        flags = [arg for arg in argv if arg not in args.overrides]
        flags += ["--config-dir", str(config_dir)] if config_dir and not args.config_dir else []
        lines = [str(override.input_line) for override in parsed]
        lines.append(f"hydra.sweep.dir={typed.quoted(out.expanduser())}")
        job = functools.partial(_job, name, own, config_dir, out.expanduser().absolute(), swept)
        with (
            mock.patch.object(sys, "argv", [sys.argv[0], *flags, *lines]),
            mock.patch.dict(os.environ, HYDRA_FULL_ERROR="1"),  # so that errors come back here
        ):
            hydra.main(CONFIGS, name, version_base="1.3")(lambda _: job())()


def _train(cfg: DictConfig, own: Recipe | None, config_dir: Path | str | None) -> float:
    result = start(cfg, own, config_dir)
    print(
        f"eval_return {result.eval_return:.1f} after {result.frames:,} frames in "
        f"{result.seconds:.0f} s. Saved in {result.dir}"
    )
    return result.summary[cfg.eval.metric]


def _job(
    name: str, own: Recipe | None, config_dir: Path | str | None, out: Path, swept: list[str]
) -> float:
    """One job of a sweep, in a folder named by what the sweep varies."""
    runtime = HydraConfig.get()
    overrides = tuple(runtime.overrides.task)
    varied = {*swept, *(key.lstrip("+") for key in runtime.sweeper.get("params") or ())}
    label = ",".join(o.lstrip("+") for o in overrides if o.lstrip("+").partition("=")[0] in varied)
    folder = out / _folder_name(label or "run")
    try:
        cfg = configure(name, own, overrides, config_dir)
        cfg.out = None
        if (folder / "config.yaml").exists() and saved_config(folder) == OmegaConf.create(cfg):
            cfg.resume = str(folder)
        cfg.out = str(folder)
        return _train(cfg, own, config_dir)
    except Exception as error:  # Hydra runs the other jobs, and then raises the first error.
        notify(f"The job {label} failed: {error}")
        raise


def _folder_name(label: str) -> str:
    safe = re.sub(r"[^\w.,=+-]", "_", label)
    if safe == label and len(label) <= _LONGEST_JOB_NAME:
        return label
    return f"{safe[:_LONGEST_JOB_NAME]}-{hashlib.sha256(label.encode()).hexdigest()[:6]}"
