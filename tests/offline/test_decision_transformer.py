import numpy as np
import onnxruntime
import probes
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from offline_cases import TINY_OFFLINE, on_match
from tensordict import TensorDict

import torchrl_ext as tx
from torchrl_ext.config import compose
from torchrl_ext.data.acting import Acting
from torchrl_ext.envs import Group
from torchrl_ext.graph import Compiler
from torchrl_ext.models import DecisionTransformer, Policy

SKILLS = (0, 0.1, 0.5, 0.9, 1)


@pytest.mark.parametrize("context", [1, 3])
def test_acting_step_by_step_sees_what_training_on_a_window_does(context):
    torch.manual_seed(0)
    group = Group(Box(-9, 9, (2,)), Dict(a=Discrete(3), b=Box(-9, 9, (1,))))
    model = compose("decision_transformer", f"model.sequence_length={context}").model
    actor = DecisionTransformer(group, model, width=8)
    policy = Policy([actor])
    policy.ask_for(4.0)
    acting = Acting(policy, Compiler(False), "policy", explore=False)
    seen, earned = torch.randn(1, 5, 2), torch.randn(1, 5, 1)
    for _ in range(2):  # The second episode must forget the first.
        actions = []
        for step in range(5):
            now = {("observation",): seen[:, step].numpy(), ("is_init",): np.array([[step == 0]])}
            decided = acting(now | {("episode_return",): earned[:, step].numpy()})
            actions.append(torch.from_numpy(decided["policy", "action"]))
    episode = TensorDict(
        observation=seen,
        action=torch.stack(actions, 1),
        return_to_go=4 - earned,
        episode_length=torch.arange(5).reshape(1, 5, 1),
        batch_size=(1, 5),
    )
    for step in range(5):
        first = max(step - context + 1, 0)
        predicted = actor.get_dist(episode[:, first : first + context]).mode[:, step - first]
        torch.testing.assert_close(predicted, actions[step])


def played(act, tell_rewards):
    env, total, reward = probes.Match(), 0.0, None
    observation, _ = env.reset(seed=0)
    for _ in range(10):
        observation, reward, *_ = env.step(
            act(observation, reward=reward if tell_rewards else None)
        )
        total += reward
    return total


def test_it_earns_the_return_that_is_asked_of_it(train):
    result = train(*on_match("decision_transformer", skills=SKILLS), "frames=400")
    assert result.eval_return == 10
    assert tx.evaluate(result.dir, "eval.target_return=0")["eval_return"] == 0
    agent = tx.load(result.dir)
    for tell_rewards in (True, False):
        for asked in (0, 5, 10):
            agent.reset(target_return=asked)
            assert played(agent.act, tell_rewards) == pytest.approx(asked, abs=1)


@pytest.mark.slow
def test_an_exported_one_carries_its_context(train):
    settings = ("frames=400", "eval.target_return=5")
    result = train(*on_match("decision_transformer", skills=SKILLS), *settings)
    session = onnxruntime.InferenceSession(tx.export(result.dir))
    memory = np.zeros((1, session.get_inputs()[-1].shape[1]), np.float32)

    def exported(observation, reward):
        nonlocal memory
        inputs = {"observation": observation[None], "memory": memory}
        inputs["episode_return"] = np.full((1, 1), np.nan, np.float32)
        action, memory = session.run(["action", "next_memory"], inputs)
        return action[0]

    assert played(exported, tell_rewards=False) == pytest.approx(5, abs=1)


def test_online_dt_earns_more_when_asked_for_more(train):
    result = train(*on_match("online_dt", skills=SKILLS), "frames=400", "eval.target_return=1")
    assert result.summary["compile"]["update"] == "traced"
    assert result.eval_return < 3
    assert tx.evaluate(result.dir, "eval.target_return=9")["eval_return"] > 7


def test_it_aims_at_the_best_whole_episode_of_its_own_data(train):
    def aim(lengths, *more):
        ends = np.isin(np.arange(1, sum(lengths) + 1), np.cumsum(lengths))
        costs = -np.ones(len(ends))
        flags = {"terminals": ends & (np.cumsum(ends) == 1), "timeouts": ends}
        np.savez("d", observations=costs, actions=ends.astype(int), rewards=costs, **flags)
        settings = (*TINY_OFFLINE["decision_transformer"], "compile=false", "frames=1", *more)
        run = train("decision_transformer", "dataset=d.npz", *settings).dir
        return run, tx.load(run).policy.actors[0].target_return

    # The first episode reaches its goal, the second a time limit, and the third the file's end.
    first, target = aim([6, 10, 3])
    assert target == -6
    assert aim([5, 10, 3], f"start_from={first}")[1] == -5


def test_no_other_agent_can_be_asked_for_a_return(train):
    agent = tx.load(train(*on_match("bc"), "frames=1").dir)
    with pytest.raises(tx.UsageError, match="Only a Decision Transformer"):
        agent.reset(target_return=1)
