"""The run of a whole agent: its folder, its skills' runs inside it, and its results."""

from __future__ import annotations

import contextlib
import functools
import itertools
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from joblib import cpu_count
from omegaconf import DictConfig

from torchrl_ext import registry
from torchrl_ext.config.folders import resume_hint
from torchrl_ext.config.resume import saved_config
from torchrl_ext.config.rules.skills import SCENARIO
from torchrl_ext.definitions import Definitions
from torchrl_ext.envs import EnvMaker
from torchrl_ext.envs.scenarios import Scenarios
from torchrl_ext.errors import Interrupted, UsageError, notify, unknown
from torchrl_ext.experiments.pool import run_all
from torchrl_ext.graph import Compiler
from torchrl_ext.plain_data import from_config
from torchrl_ext.recipes import Target
from torchrl_ext.seeding import RandomStream, derive_seed
from torchrl_ext.skills import drawing, validation
from torchrl_ext.skills.agent import TASK, Agent
from torchrl_ext.skills.classroom import saved_policies
from torchrl_ext.skills.composed import Composed
from torchrl_ext.skills.courses import Course, refuse_unread, scenario_of
from torchrl_ext.skills.examination import Examination, Watched, summary
from torchrl_ext.skills.parts import blaming
from torchrl_ext.training import checkpoints, folder
from torchrl_ext.training.agent import describe_agent
from torchrl_ext.training.evaluation import CAP_WITHOUT_TIME_LIMIT
from torchrl_ext.training.files import naming_failures, write_text
from torchrl_ext.training.metrics_log import MetricsLog
from torchrl_ext.training.result import Result, is_finished, provenance, write_result


class School:
    """Checks the agent in `cfg`. `needs` has each learned skill with those that it builds on."""

    def __init__(self, cfg: DictConfig) -> None:
        self.cfg, self.dir = cfg, folder.choose_folder(cfg)
        registry.import_modules(cfg.imports)
        refuse_unread(cfg)
        self.agent = agent = Agent.of(from_config(cfg)["agent"])
        for name, scenario in agent.scenarios.items():
            if not SCENARIO.accepts(scenario):
                raise UsageError(f"agent.scenarios.{name} must be {SCENARIO.expected}.")
        self._seed, self._started = derive_seed(cfg.seed, "evaluation"), time.perf_counter()
        self._provenance = provenance()
        self._trained: dict[str, Path] = {}
        self._versions: dict[str, Any] = {}
        with self._opened(2, validation.STEPS) as (env, example):
            untrained = Watched(agent, env.simulator.groups, {}, example)
            traces = self._play(env, untrained, Compiler(False), 2)
        if cfg.eval.metric not in (known := _headline(summary(traces[TASK]))):
            raise unknown("eval.metric", cfg.eval.metric, known)
        for wired in untrained.wired:
            validation.refuse_dropped_set_points(wired)
        routes = {name: untrained.wired[0].route(name) for name in agent.learned}
        self._courses = {name: Course(cfg, agent, route) for name, route in routes.items()}
        self.needs = {name: course.needs for name, course in self._courses.items()}
        for course in self._courses.values():
            validation.check_course(cfg, agent, course)

    @contextlib.contextmanager
    def _opened(self, copies: int, most_steps: int | None) -> Iterator[tuple[Any, Any]]:
        """The env, with an example of its observations."""
        env = EnvMaker(self.cfg.env)(self._seed, copies)
        with contextlib.closing(env), RandomStream(derive_seed(self._seed, "policy")).active():
            limits = [limit for limit in (most_steps, env.episodes.max_steps) if limit]
            cap = None if env.simulator.time_limit else CAP_WITHOUT_TIME_LIMIT
            env.episodes.max_steps = min(limits, default=cap)
            yield env, env.episodes.reset()

    def _play(self, env: Any, agent: Watched, compiler: Compiler, count: int) -> dict[str, Any]:
        examination, traces = Examination(agent, compiler), {}
        for name in self.agent.scenarios:
            scenario = scenario_of(self.cfg, self.agent, name)
            env.episodes.scenarios = Scenarios(env.simulator.copies, scenario)
            env.set_seed(self._seed)
            with blaming(f"the scenario '{name}'"):
                traces[name] = examination.play(env.episodes, count)
        return traces

    @contextlib.contextmanager
    def holding_folder(self) -> Iterator[None]:
        with folder.claimed(self.dir, self.cfg):
            (self.dir / "result.json").unlink(missing_ok=True)
            folder.write_config(self.dir, self.cfg)
            write_text(self.dir / "metrics.csv", "frames\n")
            drawing.draw_agent(self.dir / "agent.png", self.agent)
            try:
                yield
            except Interrupted as stop:  # The skill's own hint would resume that skill alone.
                stop.args = (f"Stopped. Go on with {resume_hint(self.dir)}",)
                raise

    def train(self, names: Iterable[str]) -> None:
        """Train these skills side by side, but for those that are trained and have not changed."""
        courses = [self._courses[name] for name in sorted(names)]
        if due := [course for course in courses if self._is_due(course)]:
            notify(f"Training {', '.join(course.name for course in due)}.")
            jobs = None if self.cfg.jobs == "auto" else self.cfg.jobs
            ray = from_config(self.cfg.ray) if self.cfg.on_ray else None
            jobs = jobs if ray else min(jobs or cpu_count(), len(due))
            for course in due:
                course.cfg.progress = course.cfg.progress and jobs == 1
            calls = [functools.partial(_run, Definitions(c.cfg), c.target, c.cfg) for c in due]
            run_all(calls, jobs=jobs, ray=ray)
        for course in courses:
            self._trained[course.name] = run_dir = self.dir / "skills" / course.name
            self._versions[course.name] = [
                saved_config(run_dir).env.kwargs.version,
                Result.read(run_dir).frames,
            ]

    def _is_due(self, course: Course) -> bool:
        """Make the course ready to start or resume, and move an outdated run out of its way."""
        run_dir = self.dir / "skills" / course.name
        below = {name: self._versions[name] for name in course.needs}
        course.prepare({name: self._trained[name] for name in below}, version=course.version(below))
        if (run_dir / "config.yaml").exists():
            saved = saved_config(run_dir)
            is_same = saved.env.kwargs.version == course.version(below, saved)
            if is_same and saved.frames <= course.cfg.frames:
                course.cfg.resume = str(run_dir)
                return not is_finished(run_dir) or Result.read(run_dir).frames < course.cfg.frames
            places = (self.dir / "outdated" / f"{course.name}-{n}" for n in itertools.count(1))
            place = next(place for place in places if not place.exists())
            with naming_failures(place):
                place.parent.mkdir(exist_ok=True)
                run_dir.rename(place)
            notify(f"{course.name}, or what it builds on, has changed. Its old run is in {place}")
        course.cfg.out = str(run_dir)
        return True

    def examine(self) -> Result:
        """Evaluate the whole agent in each scenario, and save it."""
        cfg, trained = self.cfg, saved_policies(self._trained)
        runs = {name: Result.read(run_dir) for name, run_dir in self._trained.items()}
        frames, copies = sum(run.frames for run in runs.values()), cfg.eval.episodes
        with self._opened(min(copies, cfg.env.num_envs), cfg.eval.max_steps) as (env, example):
            parts = (self.agent, env.simulator.groups, trained, example)
            whole: Any = Composed(*parts)
            self._save(frames, describe_agent(whole, env, {}, cfg))
            compiler = Compiler("trace" if cfg.compile else False)
            traces = self._play(env, Watched(*parts), compiler, copies)
        for name, trace in traces.items():
            write_text(self.dir / "scenarios" / f"{name}.csv", trace.to_csv(index=False))
            drawing.draw_trace(self.dir / "scenarios" / f"{name}.png", trace, name)
        drawing.draw_curves(self.dir / "curve.png", {n: run.metrics for n, run in runs.items()})

        scenarios = {name: summary(trace) for name, trace in traces.items()}
        figures = _headline(scenarios[TASK])
        figures["seconds"] = time.perf_counter() - self._started
        MetricsLog(self.dir / "metrics.csv", 0).add(frames, figures)
        about = {"recipe": cfg.recipe, "env": cfg.env.id, "seed": cfg.seed, "frames": frames}
        shown = ("eval_return", "frames", "seconds")
        skills = {name: {key: run.summary[key] for key in shown} for name, run in runs.items()}
        details = {"scenarios": scenarios, "skills": skills, **self._provenance}
        return write_result(self.dir, figures | about | details)

    def _save(self, frames: int, agent: Any) -> None:
        stored = checkpoints.Checkpoints(self.dir)
        last = stored.dir / f"{frames}.pt"
        for path in (last, stored.best):
            checkpoints.write(path, {"agent": agent, "segments": {}})
        for path in set(stored.paths()) - {last}:  # An earlier agent may have had more frames.
            path.unlink()


def _headline(figures: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in figures.items() if isinstance(value, float)}


def _run(_: Definitions, target: Target, cfg: DictConfig) -> None:
    target.start(cfg)
