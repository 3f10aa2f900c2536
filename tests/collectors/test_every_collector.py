import contextlib
import multiprocessing
import os
import signal

import pytest
import torch
from env_tools import policy_for, transforms
from probes import Const, Counter

import torchrl_ext as tx
from torchrl_ext.data import Collection
from torchrl_ext.envs import EnvMaker
from torchrl_ext.graph import Compiler

COLLECTORS = ["fast", "direct", "process"]
SIZES = ("env.num_envs=2", "rollout_steps=16", "batch_size=32", "epochs=1", "frames=64")


def collection_of(collector, config, *overrides):
    make = EnvMaker(config)
    env = make(0)
    settings = {"name": collector, "workers": 2}
    policy = policy_for(env, *overrides)
    made = Collection(env, make, policy, 8, config=settings, seed=0, compiler=Compiler(False))
    return contextlib.closing(made)


@pytest.mark.parametrize("collector", COLLECTORS)
def test_rounds_follow_episodes_and_use_the_newest_weights(collector):
    @tx.register_env("made-at-run-time")
    class Uneven(Counter):
        def observe(self):
            self.length = 3 + 2 * (self.episode % 2)
            return super().observe()

    config = {"id": "made-at-run-time", "num_envs": 4}
    with collection_of(collector, config, "model=gru") as collection:
        head = [p for p in collection.policy.parameters() if p.shape == (2,)][-1]
        views = []
        for favourite in (0, 1, 0):
            head.data.copy_(100 * torch.eye(2)[favourite])
            views.append(collection.collect()["agent"].clone())
            assert (views[-1]["action"] == favourite).all()
    view = torch.cat(views, 1)
    before, after = view["observation"], view["next", "observation"]
    assert (after - before == torch.tensor([0, 0, 1])).all()
    assert (before[..., 2] == torch.tensor(3 * [0, 1, 2, 0, 1, 2, 3, 4])).all()
    assert len(before[:, 0, 0].unique()) == 4
    assert (view["next", "done"][..., 0] == (after[..., 2] == 3 + 2 * (after[..., 1] % 2))).all()
    assert not view["next", "terminated"].any()
    starts = before[..., 2] == 0
    assert (view["is_init"][..., 0] == starts).all()
    assert not view["memory"][starts].any()
    goes_on = ~starts[:, 1:]
    assert (view["memory"][:, 1:][goes_on] == view["next", "memory"][:, :-1][goes_on]).all()


@pytest.mark.parametrize("collector", COLLECTORS)
def test_training_with_transforms_reports_raw_returns(train, collector):
    chain = transforms(
        "torchrl.envs.ObservationNorm,loc:1,scale:2,in_keys:[observation]",
        "CatFrames,N:2,dim:-1,in_keys:[observation]",
        "RewardScaling,loc:0,scale:100",
        "StepCounter,max_steps:4",
        "ActionDiscretizer,num_intervals:3",
    )
    env = ("env.id=probes:Const", "+env.kwargs.continuous=true", chain)
    result = train("ppo", f"collector={collector}", *env, *SIZES)
    assert result.eval_return == 4
    assert set(result.metrics["episode_return"]) == {4}
    assert Const(True).action_space.contains(tx.load(result.dir).act([1.0]))
    assert not multiprocessing.active_children()


def test_workers_see_the_end_of_warm_up_and_the_normaliser():
    config = {"id": "env_probes:Drift", "num_envs": 2}
    make = EnvMaker(config)
    env = make(0)
    policy = policy_for(env)
    policy = type(policy)(policy.actors, normalize=True)
    policy.actors[0].log_std.data.fill_(-20)
    warming_up = policy.allow_warm_up()
    settings = {"name": "process", "workers": 2}
    collection = Collection(env, make, policy, 8, config=settings, seed=0, compiler=Compiler(False))
    with contextlib.closing(collection):
        view = collection.collect()["agent"]
        assert view["action"].std() > 0.3
        assert not torch.equal(*view["action"])
        warming_up.fill_(False)
        policy.normalizer("agent").update(view)
        view = collection.collect()["agent"]
        expected = policy.actors[0].get_dist(policy.normalizer("agent")(view)).mode
        torch.testing.assert_close(view["action"], expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    ("recipe", "overrides"),
    [
        ("sac", ("frames=24", "warmup_frames=16", "batch_size=4", "env.num_envs=2")),
        ("mappo", ("env=vmas", "env.id=simple_tag", "env.max_steps=5", "model=gru", *SIZES)),
    ],
)
@pytest.mark.parametrize("collector", ["direct", pytest.param("process", marks=pytest.mark.slow)])
def test_other_recipes_train_and_resume(train, collector, recipe, overrides):
    result = train(recipe, f"collector={collector}", *overrides, "eval.max_steps=5")
    resumed = tx.train(recipe, f"resume={result.dir}", "frames=96")
    assert resumed.metrics["frames"].iloc[-1] == 96


@pytest.mark.parametrize("fate", ["raises", pytest.param("dies", marks=pytest.mark.slow)])
def test_a_failing_worker_ends_the_run(train, fate, capfd):
    @tx.register_env("fragile")
    class Fragile(Const):
        def step(self, action):
            if fate == "dies" and multiprocessing.parent_process():
                os.kill(os.getpid(), signal.SIGKILL)
            raise ValueError("the reactor melted")

    with pytest.raises(RuntimeError, match="worker 0"):
        train("ppo", "env.id=fragile", "collector=process", "collector.workers=1", *SIZES)
    assert fate == "dies" or "the reactor melted" in capfd.readouterr().err
    assert not multiprocessing.active_children()


def test_copies_must_divide_among_the_workers(train):
    with pytest.raises(tx.UsageError, match=r"multiple of collector\.workers=3"):
        train("ppo", "collector=process", "collector.workers=3", *SIZES)
