"""Pictures of an agent, its training and its episodes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from torchrl_ext.skills.agent import Agent
from torchrl_ext.skills.composition import Selector, Sequence, SkillGroup
from torchrl_ext.skills.examination import SENSOR
from torchrl_ext.skills.learned import Learned
from torchrl_ext.training.files import replacing

_MOST_PANELS, _MOST_LINES = 12, 20


def _save(figure: Figure, path: Path) -> None:
    with replacing(path) as file:
        figure.savefig(file, format="png", dpi=110, bbox_inches="tight")


def _panels(count: int, height: float, **options: Any) -> tuple[Figure, Any]:
    figure = Figure(figsize=(7.5, 0.6 + height * count), layout="constrained")
    panels = figure.subplots(count, squeeze=False, **options)[:, 0]
    for axes in panels:
        axes.grid(alpha=0.3)
    return figure, panels


def draw_trace(path: Path, trace: pd.DataFrame, title: str) -> None:
    """The first episode in colour, over some others in grey, and who acted in it."""
    names = [name for name in trace if name.startswith(("action", SENSOR))]
    widths = Counter(name.partition("[")[0] for name in names)
    # A wide sensor goes last, so that it does not crowd out the action.
    names.sort(key=lambda name: (widths[name.partition("[")[0]] > 4, name.startswith("action")))
    del names[_MOST_PANELS:]
    figure, (*panels, last) = _panels(len(names) + 1, 1.15, sharex=True)
    lines = [line for _, line in trace.groupby(["episode", "agent"])][:_MOST_LINES]
    for name, axes in zip(names, panels, strict=True):
        for line in reversed(lines):
            style = {"color": "0.8", "linewidth": 0.6} if line.episode.iloc[0] else {}
            axes.plot(line.step, line[name], **style)
        axes.set_ylabel(name.removeprefix(SENSOR), parse_math=False)
    acted = lines[0][lines[0].skill != ""]
    last.plot(acted.step, acted.skill, "s", markersize=3)
    last.margins(y=0.3)
    last.set_xlabel("step")
    figure.suptitle(title, parse_math=False)
    _save(figure, path)


def draw_curves(path: Path, metrics: Mapping[str, pd.DataFrame]) -> None:
    """A panel for each learned skill, since each has its own teacher's reward."""
    figure, panels = _panels(max(len(metrics), 1), 2)
    panels[0].set_title("No skill is learned")
    for (name, table), axes in zip(metrics.items(), panels, strict=False):
        for column, label in (("episode_return", "training"), ("eval_return", "evaluation")):
            if column in table:
                axes.plot("frames", column, ".-", data=table.dropna(subset=column), label=label)
        axes.set(title=name, xlabel="frames", ylabel="teacher's return")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.legend(frameon=False)
    _save(figure, path)


def draw_agent(path: Path, agent: Agent) -> None:
    """The skills as a tree: learned ones in blue, programmed ones in orange."""
    figure = Figure()
    axes = figure.add_axes((0, 0, 1, 1), frame_on=False, xticks=[], yticks=[])
    leaves: list[int] = []

    def box(x: float, y: float, text: str, colour: str) -> None:
        frame = {"boxstyle": "round,pad=0.5", "facecolor": colour, "edgecolor": "0.4"}
        axes.text(x, y, text, ha="center", va="center", bbox=frame, fontsize=9, parse_math=False)

    def place(name: str, depth: int) -> float:
        skill, kind, colour = agent.skills[name], type(agent.skills[name]).__name__, "#fde0b8"
        below = [place(used, depth + 1) for used in skill.uses]
        x = (below[0] + below[-1]) / 2 if below else len(leaves)
        leaves.extend([] if below else [depth])
        for index, end in enumerate(below):
            axes.plot([x, end], [-depth, -depth - 1], color="0.5", linewidth=1)
            label = _role(skill, index)
            backing = {"facecolor": "white", "edgecolor": "none", "pad": 1}
            axes.text((x + end) / 2, -depth - 0.5, label, ha="center", fontsize=8, bbox=backing)
        if isinstance(skill, Learned):
            kind, colour = f"{kind}: {Path(skill.recipe).stem}", "#c6def5"
        box(x, -depth, f"{name}\n{kind}", "0.93" if below else colour)
        return x

    middle = place(agent.top, 0)
    sections = {"sensors": agent.config["sensors"] or ["observation"]}
    sections["perceptors"] = agent.config["perceptors"]
    text = [f"{kind}: {', '.join(names)}" for kind, names in sections.items() if names]
    axes.plot([middle, middle], [0, 0.8], color="0.5", linewidth=1)
    box(middle, 0.8, "\n".join(text), "#d7efd0")
    axes.set(xlim=(-0.6, len(leaves) - 0.4), ylim=(-max(leaves) - 0.4, 1.2))
    figure.set_size_inches(1.7 * len(leaves) + 0.3, 1.1 * (max(leaves) + 1.6))
    _save(figure, path)


def _role(skill: Any, index: int) -> str:
    if isinstance(skill, Selector):
        return "chooses" if index == len(skill.skills) else f"choice {index}"
    if isinstance(skill, SkillGroup):
        return "acts" if index == len(skill.skills) - 1 else "gives a set-point"
    return f"step {index + 1}" if isinstance(skill, Sequence) else ""
