"""Small PettingZoo envs whose every value can be worked by hand."""

import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import AECEnv, ParallelEnv


class Spaces:
    metadata = {"name": "probe"}  # noqa: RUF012

    def observation_space(self, agent):
        return Box(1, 100, (2,))

    def action_space(self, agent):
        return Discrete(3, start=1)

    def observe(self, agent):
        return np.array([1 + self.t, 1 + self.possible_agents.index(agent)], np.float32)

    def state(self):
        return np.array([10.0 * self.t])


class Comings(Spaces, ParallelEnv):
    """The first agent terminates at step 2, the third appears at step 3, and step 5 truncates.

    Each agent that acts is paid 1. With `masked`, only the action `1 + t % 3` is legal.
    """

    def __init__(self, names=("a_0", "a_1", "a_2"), masked=False):
        self.possible_agents, self.masked = list(names), masked

    def reset(self, seed=None, options=None):
        self.t, self.agents = 0, self.possible_agents[:2]
        return self.shown(self.agents)

    def shown(self, agents):
        info = {"action_mask": np.arange(3) == self.t % 3} if self.masked else {}
        return {a: self.observe(a) for a in agents}, dict.fromkeys(agents, info)

    def step(self, actions):
        assert list(actions) == self.agents
        legal = {1 + self.t % 3} if self.masked else {1, 2, 3}
        assert set(actions.values()) <= legal
        self.t += 1
        seen = self.agents + self.possible_agents[2:] * (self.t == 3)
        terminations = {a: self.t == 2 and a == self.possible_agents[0] for a in seen}
        truncations = dict.fromkeys(seen, self.t == 5)
        self.agents = [a for a in seen if not (terminations[a] or truncations[a])]
        observations, infos = self.shown(seen)
        return observations, dict.fromkeys(actions, 1), terminations, truncations, infos


class Turns(Spaces, AECEnv):
    """p_0 moves twice, then p_1, which ends p_0, then p_2, which ends the game in a truncation.

    The reset pays p_2 a half. Move `t` pays everyone `t`, and removing p_0 pays p_1 100.
    """

    def __init__(self):
        self.possible_agents = ["p_0", "p_1", "p_2"]

    def reset(self, seed=None, options=None):
        self.t, self.agents, self.agent_selection = 0, self.possible_agents[:], "p_0"
        self.rewards = {"p_0": 0, "p_1": 0, "p_2": 0.5}
        self._cumulative_rewards = dict(self.rewards)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover] or self.truncations[mover]:
            self._was_dead_step(action)
            if mover == "p_0":
                self.rewards["p_1"] = 100
                self._accumulate_rewards()
            return
        assert action in (1, 2, 3)
        self.t += 1
        self._cumulative_rewards[mover] = 0
        self.rewards = dict.fromkeys(self.agents, self.t)
        self._accumulate_rewards()
        self.agent_selection = ["p_0", "p_1", "p_2", "p_1"][self.t - 1]
        if self.t == 3:
            self.terminations["p_0"] = True
        if self.t == 4:
            self.terminations["p_1"] = self.truncations["p_2"] = True
        self._deads_step_first()
