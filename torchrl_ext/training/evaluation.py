"""Deterministic episodes on separate copies of the env."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
from torch import Tensor
from torchrl.envs import EnvBase

from torchrl_ext.data.acting import Acting
from torchrl_ext.data.recovery import retake
from torchrl_ext.envs import EnvMaker
from torchrl_ext.envs.episodes import DONE, LENGTH
from torchrl_ext.envs.restarts import LostEpisodesError
from torchrl_ext.envs.spaces import Arrays
from torchrl_ext.envs.steppers import stepper_for
from torchrl_ext.envs.transforms import load_transform_state
from torchrl_ext.errors import NonFiniteError, notify
from torchrl_ext.graph import Compiler
from torchrl_ext.models import Policy
from torchrl_ext.models.rivalry import LEARNS, OUTCOMES, Rivalry, outcomes
from torchrl_ext.seeding import RandomStream, derive_seed

CAP_WITHOUT_TIME_LIMIT = 10_000
_CHEAP_COPIES = 16
_NORMALIZED = "eval_normalized_score"


class Evaluator:
    """Every evaluation starts from the same seeds and leaves training's random state alone.

    Each copy owes a fixed number of episodes. Counting the first ones to end would favour the
    short ones. With `against_random`, the policy plays one side and uniform choices the others.
    """

    def __init__(
        self,
        make_env: EnvMaker,
        policy: Policy,
        config: Mapping[str, Any],
        seed: int,
        compiler: Compiler,
        against_random: bool = False,
    ) -> None:
        self.policy, self.episodes, self._seed = policy, config["episodes"], seed
        self._make_env, self._max_steps = make_env, config["max_steps"]
        self._against_random = against_random
        controller = Rivalry(policy, None) if against_random else policy
        self._acting = Acting(controller, compiler, "evaluation", explore=False)
        details = [f"return/{group.name}" for group in policy.groups if group.agents]
        names = ["return", "return_std", "length", *(OUTCOMES if against_random else details)]
        self.metric_names = [f"eval_{name}" for name in names]
        self._references = config.get("reference_returns")
        if self._references:
            self.metric_names.append(_NORMALIZED)
        if config.get("target_return") is not None:
            policy.ask_for(config["target_return"])
        self._observed = [group.key(*key) for group in policy.groups for key in group.observations]
        self._env: EnvBase | None = None
        self._capped_by_default = False

    def __call__(
        self, transform_state: Mapping[str, Tensor], cancelled: Callable[[], bool] = lambda: False
    ) -> dict[str, float]:
        """The figures of `metric_names`, or none if `cancelled` cuts it short."""
        env = self._opened()
        stepper, (copies,) = stepper_for(env), env.batch_size
        owed = (self.episodes + np.arange(copies)[::-1]) // copies
        lengths: list[int] = []
        returns: dict[str, list[Any]] = {group.name: [] for group in self.policy.groups}
        learned: list[Any] = []
        with RandomStream(derive_seed(self._seed, "policy")).active():
            env.set_seed(self._seed)
            load_transform_state(env, transform_state)
            now = stepper.reset()
            while owed.any():
                if cancelled():
                    return {}
                self._refuse_non_finite(now)
                try:
                    after, now = stepper.step_and_reset(decided := self._acting(now))
                except LostEpisodesError as lost:
                    _, decided, after, _ = retake(lost, stepper, self._acting, decided)
                    now = stepper.now
                for copy in after[DONE].nonzero()[0]:
                    if owed[copy]:
                        owed[copy] -= 1
                        lengths.append(after[LENGTH][copy, 0])
                        if self._against_random:
                            keys = (group.key(*LEARNS) for group in self.policy.groups)
                            learned.append(np.vstack([decided[key][copy] for key in keys])[:, 0])
                        for group in self.policy.groups:
                            returns[group.name].append(
                                after[group.key("episode_return")][copy].ravel()
                            )
        if self._capped_by_default and max(lengths) >= CAP_WITHOUT_TIME_LIMIT:
            self._capped_by_default = False
            notify(f"Evaluation ends episodes after {max(lengths):,} steps. Set eval.max_steps.")

        by_group = [np.array(episodes, np.float64) for episodes in returns.values()]
        by_agent = np.concatenate(by_group, 1)
        by_episode = by_agent.mean(1, where=np.array(learned) if learned else True)
        if not np.isfinite(by_episode).all():
            raise NonFiniteError("The env gave a NaN or infinite reward during evaluation.")
        details = [float(each.mean()) for each in by_group]
        if learned:
            details = [n / len(learned) for n in outcomes(np.array(learned), by_agent).values()]
        values = [by_episode.mean(), by_episode.std(), np.mean(lengths), *details]
        figures = dict(zip(self.metric_names, map(float, values), strict=False))
        if self._references:
            random, expert = self._references
            figures[_NORMALIZED] = 100 * (figures["eval_return"] - random) / (expert - random)
        return figures

    def _refuse_non_finite(self, now: Arrays) -> None:
        for key in self._observed:
            if now[key].dtype.kind == "f" and not np.isfinite(now[key]).all():
                raise NonFiniteError(
                    f"The env gave a NaN or an infinity in its {'.'.join(key)} during evaluation."
                )

    def _opened(self) -> EnvBase:
        if self._env is None:
            copies = min(self.episodes, _most_copies(self._make_env.config))
            self._env = self._make_env(self._seed, copies).eval()
            episodes = self._env.episodes
            limits = [limit for limit in (self._max_steps, episodes.max_steps) if limit]
            self._capped_by_default = not (limits or episodes.simulator.time_limit)
            episodes.ends_on_life_loss = False
            episodes.max_steps = min(limits, default=None)
            if self._capped_by_default:
                episodes.max_steps = CAP_WITHOUT_TIME_LIMIT
        return self._env

    def close(self) -> None:
        if self._env is not None:
            self._env.close(raise_if_closed=False)


def _most_copies(env: Mapping[str, Any]) -> int:
    """As many as training has, since a copy may be dear. Gymnasium's own envs are not."""
    spec = gymnasium.registry.get(env["id"]) if env["suite"] == "gym" else None
    is_cheap = spec is not None and str(spec.entry_point).startswith("gymnasium.envs.")
    return max(env["num_envs"], _CHEAP_COPIES) if is_cheap else env["num_envs"]
