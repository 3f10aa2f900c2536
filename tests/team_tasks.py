"""Small PettingZoo tasks to learn, with known best returns. Use as `env.id=team_tasks:Signs`."""

import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import AECEnv, ParallelEnv


class Task(ParallelEnv):
    """Subclasses give `observe(agent)`, and `rewards_for(actions)` at step `t`."""

    metadata = {"name": "task"}  # noqa: RUF012
    possible_agents = ["a_0", "a_1"]  # noqa: RUF012
    length, size = 1, 1

    def __init__(self, continuous_actions=False):
        self.continuous = continuous_actions

    def observation_space(self, agent):
        return Box(-10, 10, (self.size,))

    def action_space(self, agent):
        return Box(-1, 1, (1,)) if self.continuous else Discrete(2)

    def reset(self, seed=None, options=None):
        if seed is not None or not hasattr(self, "random"):
            self.random = np.random.default_rng(seed)
        self.t, self.agents = 0, list(self.possible_agents)
        self.start_step()
        return self.shown(self.agents)

    def step(self, actions):
        assert list(actions) == self.agents
        rewards = self.rewards_for(actions)
        self.t += 1
        self.start_step()
        terminations, truncations = ({a: end(a) for a in actions} for end in self.endings())
        self.agents = [a for a in actions if not (terminations[a] or truncations[a])]
        observations, infos = self.shown(actions)
        return observations, rewards, terminations, truncations, infos

    def shown(self, agents):
        return {a: np.array(self.observe(a), np.float32) for a in agents}, {a: {} for a in agents}

    def start_step(self):
        pass

    def endings(self):
        return lambda agent: self.t == self.length, lambda agent: False


class Signs(Task):
    """Each agent sees a sign. For ten steps, all earn the share of them that act on their own."""

    def __init__(self, agents=2, length=10, continuous_actions=False):
        super().__init__(continuous_actions)
        self.length = length
        self.possible_agents = [f"a_{i}" for i in range(agents)]

    def start_step(self):
        self.signs = {agent: self.random.choice([-1, 1]) for agent in self.possible_agents}

    def observe(self, agent):
        return [self.signs[agent]]

    def state(self):
        return np.array(list(self.signs.values()), np.float32)

    def wanted(self, agent):
        return self.signs[agent]

    def rewards_for(self, actions):
        scores = [
            1 - abs(float(action[0]) - self.wanted(agent) / 2)
            if self.continuous
            else float(action == (self.wanted(agent) > 0))
            for agent, action in actions.items()
        ]
        return dict.fromkeys(actions, np.mean(scores))


class Majority(Signs):
    """The right action is the sign that most agents see, so nobody can find it alone."""

    def start_step(self):
        super().start_step()
        while not sum(self.signs.values()):  # A tie has no right action.
            super().start_step()

    def wanted(self, agent):
        return np.sign(sum(self.signs.values()))


class TwoSteps(Task):
    """The game of Rashid et al. (2018). a_0 picks a sure 7, or a matrix whose best entry is 8."""

    length, size = 2, 3

    def observe(self, agent):
        return self.state()

    def state(self):
        return np.eye(3, dtype=np.float32)[1 + self.picked if self.t else 0]

    def rewards_for(self, actions):
        first, second = map(int, actions.values())
        if self.t == 0:
            self.picked = first
            return dict.fromkeys(actions, 0)
        return dict.fromkeys(actions, [[0, 1], [1, 8]][first][second] if self.picked else 7)


class Leaving(Task):
    """Pays 1 a step. a_0 counts to its termination at step 3, and a_1 is truncated at step 10."""

    size = 4

    def observe(self, agent):
        return np.eye(4)[min(self.t, 2) if agent == "a_0" else 3]

    def state(self):
        return np.array([self.t < 3], np.float32)

    def rewards_for(self, actions):
        return dict.fromkeys(actions, 1)

    def endings(self):
        return lambda agent: agent == "a_0" and self.t == 3, lambda agent: self.t == 10


class Race(Task):
    """An agent earns its own action, less twice the other's. Each does best with the largest."""

    def observe(self, agent):
        return [1]

    def rewards_for(self, actions):
        first, second = (float(action[0]) for action in actions.values())
        return {"a_0": first - 2 * second, "a_1": second - 2 * first}


class Pictures(Signs):
    """Agents see their sign as an image. The state is still a vector."""

    def observation_space(self, agent):
        return Box(0, 255, (12, 12, 3), np.uint8)

    def shown(self, agents):
        images = {a: np.full((12, 12, 3), 100 + 99 * self.signs[a], np.uint8) for a in agents}
        return images, {a: {} for a in agents}


class Doors(Task):
    """In one step, the seeker earns 1 for opening the hider's door, and the hider loses as much."""

    possible_agents = ["seeker_0", "hider_0"]  # noqa: RUF012

    def action_space(self, agent):
        return Discrete(3)

    def observe(self, agent):
        return [1]

    def rewards_for(self, actions):
        found = float(actions["seeker_0"] == actions["hider_0"])
        return {"seeker_0": found, "hider_0": -found}


def last_door(observation):
    return 2


def first_door(observation):
    return 0


class Relay(AECEnv):
    """a_0 moves and then a_1. Only then are both paid 1, if a_0 chose 1."""

    metadata = {"name": "relay"}  # noqa: RUF012
    possible_agents = ["a_0", "a_1"]  # noqa: RUF012

    def observation_space(self, agent):
        return Box(0, 1, (2,))

    def action_space(self, agent):
        return Discrete(2)

    def observe(self, agent):
        return np.eye(2, dtype=np.float32)[self.possible_agents.index(agent)]

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection = list(self.possible_agents), "a_0"
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in range(2))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        if self.terminations[self.agent_selection]:
            self._was_dead_step(action)
        elif self.agent_selection == "a_0":
            self.chosen, self.agent_selection = int(action), "a_1"
        else:
            self.rewards = dict.fromkeys(self.agents, self.chosen)
            self.terminations = dict.fromkeys(self.agents, True)
            self._accumulate_rewards()
