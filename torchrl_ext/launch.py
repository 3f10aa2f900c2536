"""A recipe on the command line: one run, or a Hydra sweep."""

from __future__ import annotations

import argparse
import functools
import hashlib
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from hydra._internal.hydra import Hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Override
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from torchrl_ext.config import overrides as typed
from torchrl_ext.config.folders import SWEEP_FILE, made_for_use, new_folder, refuse_taken
from torchrl_ext.config.keys import settings
from torchrl_ext.config.loader import Loader, explained
from torchrl_ext.config.resume import saved_config
from torchrl_ext.errors import UsageError, exit_on_mistake, notify
from torchrl_ext.recipes import Function, Recipe, Target

_LONGEST_JOB_NAME = 120


class Script(Recipe):
    def main(self) -> None:
        """Run with the command line's overrides."""
        with exit_on_mistake():
            launch(self, sys.argv[1:])


def recipe(name: str) -> Callable[[Function], Script]:
    """Make `function(cfg, run)` a recipe whose config is `name`.yaml."""
    if not isinstance(name, str):
        raise UsageError('Give the recipe the name of its config: @recipe("name").')
    return lambda function: Script(name, function)


def launch(own: Recipe | None, argv: Sequence[str]) -> None:
    """Run the script of `own`, or else `torchrl-ext train`, whose first argument is a recipe."""
    parser = _parser(own)
    args = parser.parse_intermixed_args(argv)
    if not (own or args.config_name) and args.overrides and "=" not in args.overrides[0]:
        args.config_name = args.overrides.pop(0)
    if not (own or args.config_name):
        if not args.help:
            raise UsageError("Name a recipe, as in `train ppo`. `torchrl-ext list` shows them all.")
        parser.print_help()
        return
    target = Target.of(own or args.config_name, args.config_dir, args.config_name)
    loader = Loader(target.config_dir)
    overrides = typed.parse(args.overrides, loader.hydra)
    app = Hydra(target.name, loader.hydra)
    for_hydra = _lines(filter(loader.is_for_hydra, overrides))

    if args.help:
        groups = "".join(f"  {g}: {', '.join(loader.options(g))}\n" for g in loader.groups())
        config = OmegaConf.to_yaml(target.configure(*args.overrides))
        print(f"{parser.format_help()}\ngroups:\n{groups}\nThe config of {target.name}:\n{config}")
    elif args.cfg or args.info:
        cfg = target.configure(*args.overrides)
        if args.info:
            app.show_info(args.info, target.name, for_hydra)
        if args.cfg in ("hydra", "all"):
            app.show_cfg(target.name, for_hydra, "hydra", None)
        if args.cfg in ("job", "all"):
            print(OmegaConf.to_yaml(cfg), end="")
    elif args.multirun or app.get_mode(target.name, for_hydra) == RunMode.MULTIRUN:
        _sweep(target, app, overrides, loader)
    else:
        _train(target, target.configure(*args.overrides))


def _parser(own: Recipe | None) -> argparse.ArgumentParser:
    """Hydra's flags, under Hydra's names."""
    parser = argparse.ArgumentParser(
        prog=None if own else "torchrl-ext train",
        usage=f"%(prog)s {'' if own else 'RECIPE '}[KEY=VALUE ...] [options]",
        description=own.__doc__ if own else "`torchrl-ext list` shows the recipes.",
        add_help=False,
    )
    flag = parser.add_argument
    flag("overrides", nargs="*", metavar="KEY=VALUE", help="such as seed=1 or model=gru")
    flag("-h", "--help", action="store_true", help="show this, and the recipe's groups and keys")
    flag("-m", "--multirun", action="store_true", help="sweep over values such as seed=0,1,2")
    flag("-cn", "--config-name", metavar="RECIPE", help="the config to run")
    flag("-cd", "--config-dir", metavar="FOLDER", help="a folder of your own configs")
    flag("-c", "--cfg", choices=("job", "hydra", "all"), help="show the config and stop")
    flag("--resolve", action="store_true", help=argparse.SUPPRESS)  # `--cfg job` always does
    infos = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")
    flag("-i", "--info", choices=infos, nargs="?", const="all", help="show how Hydra composes it")
    return parser


def _lines(overrides: Iterable[Override]) -> list[str]:
    return [str(override.input_line) for override in overrides]


def _train(target: Target, cfg: DictConfig) -> float:
    result = target.start(cfg)
    print(
        f"eval_return {result.eval_return:.1f} after {result.frames:,} frames in "
        f"{result.seconds:.0f} s. Saved in {result.dir}"
    )
    return result.summary[cfg.eval.metric]


def _sweep(target: Target, app: Hydra, overrides: list[Override], loader: Loader) -> None:
    # Every value is tried before any job starts, so that a mistake in the last one costs no time.
    values = [_values(override) for override in overrides]
    firsts = [lines[0] for lines in values]
    first = target.configure(*firsts)
    for position, lines in enumerate(values):
        for line in lines[1:]:
            target.configure(*firsts[:position], line, *firsts[position + 1 :])
    if first.resume:
        raise UsageError("To go on with a sweep, run it again with the same `out`.")
    out = Path(first.out or new_folder(f"{target.name}-sweep")).expanduser().absolute()
    refuse_taken(out, by_sweep=True)

    # Hydra gets only what it must compose or expand, since `compose` takes values that it refuses.
    lines = _lines(filter(loader.is_for_hydra, overrides))
    with explained():
        sweeper = app.compose_config(target.name, lines, RunMode.MULTIRUN).hydra.sweeper
    varied = [_key(key) for key in sweeper.get("params") or ()]
    for override in overrides:
        if loader.is_for_hydra(override):
            continue
        if override.key_or_group in varied:
            lines += _lines([override])
        elif override.is_sweep_override():
            lines.append(f"++{str(override.input_line).lstrip('+')}")
    varied += [override.key_or_group for override in overrides if override.is_sweep_override()]
    job = functools.partial(_job, target, out, firsts, varied)
    with made_for_use(out, [SWEEP_FILE]), explained():
        app.multirun(target.name, job, [*lines, f"hydra.sweep.dir={typed.quoted(out)}"])


def _key(line: str) -> str:
    return line.lstrip("+").partition("=")[0]


def _values(override: Override) -> list[str]:
    key = override.get_key_element()
    if override.is_interval_sweep():
        interval = override.value()
        return [f"{key}={end}" for end in (interval.start, interval.end)]  # type: ignore[union-attr]
    if not override.is_sweep_override():
        return _lines([override])
    if lines := [f"{key}={value}" for value in override.sweep_string_iterator()]:
        return lines
    raise UsageError(f"{override.input_line} has no values.")


def _job(target: Target, out: Path, lines: list[str], varied: list[str], _: DictConfig) -> float:
    """The typed `lines` with this job's values of the `varied` keys, which name its folder."""
    own = {_key(line): line for line in HydraConfig.get().overrides.task if _key(line) in varied}
    label = ",".join(sorted(line.lstrip("+") for line in own.values())) or "run"
    untyped = [line for key, line in own.items() if key not in map(_key, lines)]
    lines = [*untyped, *(own.get(_key(line), line) for line in lines)]
    folder = out / _folder_name(label)
    try:
        cfg = target.configure(*lines, f"out={folder}")
        if (folder / "config.yaml").exists():
            _refuse_changed(folder, cfg)
            cfg.resume = str(folder)
        return _train(target, cfg)
    except Exception as error:  # Hydra runs the other jobs, and then raises the first error.
        cause = error if isinstance(error, UsageError) else f"\n{traceback.format_exc()}"
        notify(f"The job {label} failed: {cause}")
        raise UsageError(f"The sweep is not complete. The first job to fail was {label}.") from None


def _refuse_changed(folder: Path, cfg: DictConfig) -> None:
    wanted = settings(cfg)
    for key, saved in settings(saved_config(folder)).items():
        if key not in typed.FOLDER_KEYS and wanted.get(key) != saved:
            raise UsageError(
                f"{folder} holds a run whose {key} was {saved!r}, not {wanted.get(key)!r}. Give "
                "the changed sweep another `out`."
            )


def _folder_name(label: str) -> str:
    safe = re.sub(r"[^\w.,=+-]", "_", label)
    if safe == label and len(label) <= _LONGEST_JOB_NAME:
        return label
    return f"{safe[:_LONGEST_JOB_NAME]}-{hashlib.sha256(label.encode()).hexdigest()[:6]}"
