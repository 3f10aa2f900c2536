import numpy as np
import pytest
from env_probes import Masked
from gymnasium import spaces
from probes import Const

import torchrl_ext as tx
from torchrl_ext.cli import main


def check(capsys, *arguments):
    try:
        main(["check", *arguments, "--steps", "30"])
    except SystemExit as stop:
        return stop.code, "".join(capsys.readouterr())
    return 0, capsys.readouterr().out


@pytest.mark.parametrize(
    "arguments",
    [
        ("CartPole-v1",),
        ("env_probes:Strict", "+env.kwargs={observes:everything,acts:nested}"),
        ("env_probes:Masked", "+env.kwargs.form=dict"),
        ("env_probes:TorchCounter", "+env.kwargs.agents=2"),
        ("simple_tag", "env=vmas"),
    ],
)
def test_a_sound_env_passes(capsys, arguments):
    status, shown = check(capsys, *arguments)
    assert (status, shown.splitlines()[-1]) == (0, "No problem found.")
    assert "frames/s" in shown


def test_it_counts_episodes(capsys):
    assert "0 episodes terminated and 6 were truncated" in check(capsys, "probes:Const")[1]
    assert "env.max_steps" in check(capsys, "probes:Const", "+env.kwargs.length=99")[1]


def stepping(change):
    return {"step": lambda self, action: change(*Const.step(self, action))}


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"observe": lambda self: np.float32([self.t])}, "holds 2.0, outside Box"),
        ({"observe": lambda self: np.float32([np.nan])}, "observation holds nan"),
        ({"observe": lambda self: np.random.rand(1)}, "same seed"),
        ({"observe": lambda self: np.random.default_rng().random(1)}, "same seed"),
        ({"observe": lambda self: np.ones(2)}, "has shape (2,)"),
        ({"observation_space": spaces.Discrete(1)}, "has the value 1"),
        ({"observation_space": spaces.Text(4)}, "Text space"),
        ({"observation_space": None}, "no observation_space"),
        ({"reset": lambda self, seed=None: np.ones(1)}, "must return (observation, info)"),
        ({"reset": lambda self: (np.ones(1), {})}, "reset(self, *, seed=None, options=None)"),
        (stepping(lambda o, r, *rest: (o, np.inf, *rest)), "reward holds inf"),
        (stepping(lambda o, r, *rest: (o, None, *rest)), "reward"),
        (stepping(lambda o, r, *rest: (o, [1, 2], *rest)), "one number as the reward"),
        (stepping(lambda o, r, done, _, info: (o, r, done, info)), "terminated, truncated"),
        (stepping(lambda *result: (*result[:4], None)), "terminated, truncated, info"),
        ({"action_masks": lambda self: [1, 0, 1]}, "3 entries, but the actions need 2"),
        ({"action_masks": lambda self: [0, 0]}, "allows nothing"),
    ],
)
def test_a_broken_env_fails_with_its_fault(capsys, members, message):
    tx.register_env("broken")(type("Broken", (Const,), members))
    status, shown = check(capsys, "broken")
    assert status == 1
    assert message in shown


def test_an_error_in_the_env_keeps_its_traceback(capsys):
    tx.register_env("broken")(type("Broken", (Masked,), {"step": lambda self, action: 1 / 0}))
    with pytest.raises(ZeroDivisionError):
        check(capsys, "broken")
