"""What a search varies, from overrides in Hydra's sweep syntax."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override, RangeSweep
from omegaconf import DictConfig
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from torchrl_ext.config import overrides as typed
from torchrl_ext.config.keys import is_schedule, is_within, settings
from torchrl_ext.config.loader import Loader, folders_of, read_yaml
from torchrl_ext.config.rules import RULES, UNREAD
from torchrl_ext.errors import UsageError
from torchrl_ext.experiments.grid import checked_one_by_one
from torchrl_ext.experiments.tuned_recipe import choices_of
from torchrl_ext.recipes import Target


class Space:
    """The `fixed` lines, the `seeds` if several were typed, and a distribution for each other key.

    A choice's values are kept as typed, so that lists, schedules and config groups can be chosen.
    """

    def __init__(self, target: Target, lines: Sequence[str]) -> None:
        loader = Loader(target.config_dir)
        overrides = typed.parse(lines, loader.hydra)
        seeds = [each for each in overrides if each.key_or_group == "seed"]
        others = [each for each in overrides if each not in seeds]
        self.fixed = typed.lines_of(each for each in others if not each.is_sweep_override())
        self.seeds = [target.configure(*self.fixed, line).seed for line in _seed_lines(seeds)]
        cfg = target.configure(*self.fixed)
        varied = [each for each in others if each.is_sweep_override()]
        if not varied:
            varied = typed.parse(_default(target, cfg), loader.hydra)
            varied = [each for each in varied if not _is_set(each.key_or_group, others)]
        if not varied:
            raise UsageError("Nothing is left to tune. Give a key several values: gamma=0.9,0.99")
        self.distributions = {each.get_key_element(): _distribution(each) for each in varied}
        self.typed = typed.lines_of(varied)
        extremes = [[f"{key}={v}" for v in _extremes(d)] for key, d in self.distributions.items()]
        self.configs = checked_one_by_one(target, [*([line] for line in self.fixed), *extremes])
        self.own_point = self._point_of(settings(cfg) | choices_of(target, self.fixed))
        """The recipe's own values, where they lie in the space."""

    def lines(self, chosen: Mapping[str, Any]) -> list[str]:
        return [*self.fixed, *(f"{key}={chosen[key]}" for key in self.distributions)]

    def _point_of(self, own: dict[str, Any]) -> dict[str, Any]:
        own |= {f"{key}.start": value["start"] for key, value in own.items() if is_schedule(value)}
        point = {}
        for key, each in self.distributions.items():
            if isinstance(each, CategoricalDistribution):
                if key in own and typed.spelt(own[key]) in each.choices:
                    point[key] = typed.spelt(own[key])
            elif isinstance(own.get(key), int | float) and each._contains(own[key]):
                point[key] = own[key]
        return point


def _seed_lines(seeds: Sequence[Override]) -> list[str]:
    if seeds and seeds[-1].is_discrete_sweep():
        return list(dict.fromkeys(f"seed={seed}" for seed in seeds[-1].sweep_string_iterator()))
    return typed.lines_of(seeds[-1:])


def _is_set(key: str, overrides: Sequence[Override]) -> bool:
    return any(is_within(key, o.key_or_group) or is_within(o.key_or_group, key) for o in overrides)


def _default(target: Target, cfg: DictConfig) -> list[str]:
    """From `space/` among the configs: the recipe's file, its script's, or a common one.

    Keys that the recipe does not use are left out.
    """
    folders = [*folders_of(target.config_dir), Path(str(resources.files("torchrl_ext.configs")))]
    common = "off_policy" if "updates_per_frame" in cfg else "default"
    script = cfg.script.rpartition(".")[2]
    names = (target.name, script, common)
    files = (folder / "space" / f"{name}.yaml" for name in names for folder in folders)
    own = {key: value for key, value in settings(cfg).items() if key not in UNREAD.get(script, ())}
    if own.get("tau"):  # It takes the place of copying the targets.
        own.pop("target_every", None)
    return [
        f"{key}{'.start' * is_schedule(own.get(key))}={values}"
        for key, values in settings(read_yaml(next(filter(Path.is_file, files)))[1]).items()
        if own.get(key) is not None
    ]


def _distribution(override: Override) -> BaseDistribution:
    values: Any = override.value()
    log = "log" in values.tags
    try:
        if override.is_interval_sweep():
            kind = IntDistribution if isinstance(values.start, int) else FloatDistribution
            rule = RULES.get(override.key_or_group)
            if kind is FloatDistribution and rule and rule.is_count:
                raise ValueError("it takes whole numbers, as in int(interval(1, 10)).")
            return kind(values.start, values.end, log=log)
        if isinstance(values, RangeSweep) and isinstance(steps := values.range(), range):
            low, high = sorted((steps[0], steps[-1]))
            return IntDistribution(low, high, log=log, step=abs(steps.step))
        return CategoricalDistribution(list(dict.fromkeys(override.sweep_string_iterator())))
    except (ValueError, IndexError) as error:
        raise UsageError(f"Cannot search {override.input_line}: {error}") from None


def _extremes(each: Any) -> Sequence[Any]:
    return each.choices if isinstance(each, CategoricalDistribution) else (each.low, each.high)
