"""The bandit recipe, its tasks and its tables."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from run_tools import assert_same_run, signalled_at, untimed_rows
from tensordict import TensorDict
from torchrl.envs import ExplorationType, set_exploration_type

import torchrl_ext as tx
from torchrl_ext.envs import Group, make_env
from torchrl_ext.envs.features import encode_table
from torchrl_ext.models.linucb import LinUCBActor

STRATEGIES = ("strategy=epsilon_greedy", "strategy=linucb")
CLEAN = "size,colour,kind\n1.5,red,Cat\n3.5,blue,dog\n,red,dog\n2.5,,Cat\n2.5,blue,Cat\n"


def encoded(text, name="pets.csv", label="kind", categorical=(), ignore=()):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    dialect, features, labels = encode_table(Path(name), label, categorical, ignore)
    return features.astype(float).round(3).tolist(), [dialect.labels[index] for index in labels]


def test_linucb_is_ridge_regression_with_a_bonus():
    actor = LinUCBActor(Group(Box(-9, 9, (1,)), Discrete(2)), {}, alpha=2.0)
    for x, arm, reward in (([1.0], [0], [1.0]), ([2.0, 5.0], [0, 1], [2.0, 0.0])):
        columns = {"observation": x, "action": arm, ("next", "reward"): reward}
        actor.observe(TensorDict({k: torch.tensor(v)[:, None] for k, v in columns.items()}, len(x)))
    # Arm 0 has A = I + [[5, 3], [3, 2]] and b = [5, 3], so it estimates (2x + 1) / 3.
    np.testing.assert_allclose(actor.inverse[0], np.array([[3, -3], [-3, 6]]) / 9)
    np.testing.assert_allclose(actor.moment, [[5, 3], [0, 0]])
    # At x = 0 the bounds are 1/3 + 2√(2/3) = 1.97 and 2√(26/27) = 1.96. At 0.5: 1.96 and 1.78.
    # At x = -0.25 they are 1/6 + 2√(41/48) = 2.02 and 2√(28.6/27) = 2.06.
    view = TensorDict(observation=torch.tensor([[0.0], [0.5], [-0.25]]), batch_size=3)
    assert actor(view)["action"].flatten().tolist() == [0, 0, 1]
    with set_exploration_type(ExplorationType.DETERMINISTIC):
        assert actor(view)["action"].flatten().tolist() == [0, 0, 0]


def test_regret_is_what_the_best_arm_would_have_paid_more():
    def pulled(arm):
        env = make_env("linear", suite="bandit", num_envs=9, kwargs={"arms": 2, "noise": 0})
        env.episodes.reset()
        rewards = env.episodes.step({("action",): np.full(9, arm)})["reward",]
        return rewards, env.simulator.take_regret()

    (first, regret), (second, _) = pulled(0), pulled(1)
    assert regret == pytest.approx((second - first).clip(0).sum(), rel=1e-5)
    assert regret > 0


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_regret_grows_less_than_linearly(train, strategy):
    result = train("bandit", strategy, "frames=4000", "log_every=1000")
    regret = result.metrics["regret"]
    quarters = np.diff(regret, prepend=0)
    assert quarters[3] < quarters[1] < quarters[0] / 2
    assert result.metrics["step_regret"].tolist() == pytest.approx(quarters / 1000)
    assert result.summary["regret"] == pytest.approx(regret.iloc[-1])


@pytest.fixture
def shop():
    """Large things go by lorry, and the rest by van if they are fragile or else by post."""
    random = np.random.default_rng(0)
    weight = random.choice([100.0, 110.0, 900.0], 200)
    wrap = random.choice(["fragile", "plain", None], 200)
    way = np.where(weight > 500, "lorry", np.where(wrap == "fragile", "van", "post"))
    table = pd.DataFrame({"Weight": weight, "Wrap": wrap, "Way": way})
    table.to_csv("shop.csv")
    table.to_parquet("shop.parquet")
    return ("env.kwargs.label=way", "frames=800", "log_every=200")


@pytest.mark.parametrize(
    ("strategy", "file"), [(STRATEGIES[0], "shop.csv"), (STRATEGIES[1], "shop.parquet")]
)
def test_a_table_is_learned_resumed_and_loaded(train, shop, strategy, file):
    run = ("bandit", strategy, f"env.id={file}", *shop, "eval.episodes=40")
    whole = train(*run)
    assert whole.eval_return == 1
    with signalled_at(400):
        train(*run, "out=parted")
    tx.train("bandit", "resume=parted")
    assert_same_run(whole.dir, "parted")
    assert untimed_rows(whole.dir) == untimed_rows("parted")

    agent = tx.load(whole.dir)
    assert agent.act({"Weight": 900, "Wrap": "plain"}) == "lorry"
    assert agent.act(pd.Series({"weight": "105", "wrap": " Fragile", "other": 1})) == "van"
    assert agent.act({"Weight": 100.0, "Wrap": None}) == "post"
    with pytest.raises(tx.UsageError, match="no 'wrap'"):
        agent.act({"Weight": 1})

    pd.read_csv("shop.csv")[:-1].to_csv("shop.csv", index=False)
    with pytest.raises(tx.UsageError, match="table_"):
        tx.evaluate(whole.dir, "env.id=shop.csv")


def test_evaluation_meets_only_rows_that_training_never_did(train):
    """Labels that only memory can predict are learned, and still score like a coin."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(100, 60))).add_prefix("x")
    table.assign(y=random.integers(2, size=100)).to_csv("noise.csv")
    task = ("env.id=noise.csv", "env.kwargs.label=y", "env.kwargs.held_out=0.6")
    result = train("bandit", STRATEGIES[1], *task, "frames=400", "eval.episodes=60")
    assert result.metrics["step_regret"].iloc[-1] == 0
    assert result.eval_return < 0.7


@pytest.mark.parametrize("name", ["Id", "index", "Pet ID", "pet_id", "Unnamed: 0.1", "rownames"])
def test_the_rows_numbers_are_no_feature(name):
    lines = zip([name, *"12345"], CLEAN.splitlines(), strict=True)
    assert encoded("\n".join(map(",".join, lines)), "numbered.csv") == encoded(CLEAN)


def test_numbers_are_standardised_and_words_one_hot():
    # blue, red, size, and whether size is missing
    features = [[0, 1, -1.414, 0], [1, 0, 1.414, 0], [0, 1, 0, 1], [0, 0, 0, 0], [1, 0, 0, 0]]
    assert encoded(CLEAN) == (features, ["Cat", "dog", "dog", "Cat", "Cat"])
    assert (
        encoded(CLEAN, "b.csv", categorical="Size", ignore=["colour"])[0] == [[0]] * 3 + [[1]] * 2
    )


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        "\ufeffMy pets\nkind,,\n" + CLEAN.replace("\n", "\r\n,,\r\n"),
        CLEAN.replace("size,colour,kind", " Size, Colour, KIND"),
        CLEAN.replace("\n,", "\nN/A,").replace(",,", ",?,").replace("red,dog", " RED,Dog "),
        CLEAN.replace("\n", ",\n") + "9,red,,\n",
    ],
)
def test_other_ways_to_save_a_table_give_the_same_features(text):
    assert encoded(text, "other.csv") == encoded(CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("kind", "kinds"), "Did you mean 'kinds'"),
        (CLEAN.replace("3.5", "3.5 kg"), "'size' holds numbers, but line 3 has '3.5 kg'"),
        (CLEAN.replace("3.5", '"1,200"'), "line 3 has '1,200'"),
        (CLEAN.replace("3.5", "inf"), "line 3 has 'inf'"),
        (CLEAN.replace("3.5,", ""), "Line 3 of pets.csv has 2 cells"),
        (CLEAN.replace("colour", "Size"), "two columns named 'size'"),
        (CLEAN.replace("dog", "cat"), "has 1 different values"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("", "needs a header"),
    ],
)
def test_a_doubtful_table_is_refused(text, message):
    with pytest.raises(tx.UsageError, match=message):
        encoded(text)
