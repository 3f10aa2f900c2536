import pytest
import torch
from gymnasium import spaces
from probes import Match
from recipe_cases import TINY, parts_of_run

import torchrl_ext as tx


@tx.register_env("mixed_actions")
class MixedActions(Match):
    def __init__(self):
        super().__init__()
        parts = {"pick": spaces.MultiDiscrete([3, 5]), "push": spaces.Box(-1, 1, (2,))}
        self.action_space = spaces.Dict(parts)

    def step(self, action):
        return super().step(action["pick"][0] > 0)


ONE_UPDATE = ("frames=64", "epochs=1", "batch_size=64")


@pytest.mark.parametrize(
    "settings",
    [
        ("env.id=probes:Match",),
        ("env.id=mixed_actions",),
        ("env.id=Pendulum-v1", "actor.log_std_init=3"),  # nearly every action is clipped
        ("env.id=probes:Recall", "model=lstm", "model.sequence_length=8"),
        ("env=vmas", "critic.centralized=true", "env.max_steps=5", "model.share_params=false"),
    ],
)
def test_each_rollouts_first_ratio_is_one(train, settings):
    result = train("ppo", *TINY["ppo"], *ONE_UPDATE, *settings, "frames=192", "log_every=64")
    assert result.metrics.max_ratio.tolist() == pytest.approx([1, 1, 1], abs=1e-5)
    assert result.metrics.kl.tolist() == pytest.approx([0, 0, 0], abs=1e-6)


def weights_after(train, *settings):
    with parts_of_run() as parts:
        train("ppo", *TINY["ppo"], "env.id=Pendulum-v1", "frames=128", "eval.episodes=1", *settings)
    return parts.learner.loss


def test_the_number_of_chunks_does_not_change_the_update(train):
    whole, chunked = (weights_after(train, f"chunks={chunks}") for chunks in (1, 4))
    torch.testing.assert_close(chunked.state_dict(), whole.state_dict(), rtol=1e-4, atol=1e-5)


def test_actor_and_critic_have_separate_rates(train):
    start = weights_after(train, "optim.lr=0")
    end = weights_after(train, "optim.lr=0", "critic_lr=1e-2")
    assert all(map(torch.equal, start.actor_network.parameters(), end.actor_network.parameters()))
    assert not any(
        map(torch.equal, start.critic_network.parameters(), end.critic_network.parameters())
    )


def test_kept_rollouts_are_trained_on_again(train):
    settings = ("env.id=probes:Match", "frames=256", "rollouts_kept=3", "log_every=64")
    result = train("ppo", *TINY["ppo"], *settings)
    # Four epochs of 2, 4, 6 and again 6 minibatches.
    assert result.metrics.updates.tolist() == [8, 24, 48, 72]


def test_kl_stop_ends_the_epochs_early(train):
    result = train("ppo", *TINY["ppo"], "env.id=probes:Match", "frames=64", "target_kl=1e-6")
    assert result.summary["updates"] == 2  # The first minibatch's divergence is zero.


def test_value_clipping_stays_in_the_graph(train):
    settings = ("env.id=probes:Const", "frames=64", "loss.clip_value=0.01", "compile=trace")
    result = train("ppo", *TINY["ppo"], *settings)
    assert result.summary["compile"]["update"] == "traced"
    assert result.metrics.value_clip_fraction.iloc[-1] == pytest.approx(7 / 8)


@pytest.mark.parametrize(("ending", "share"), [("truncated", 1), ("terminated", 0), ("both", 0)])
def test_logs_episode_and_step_figures_apart(train, ending, share):
    settings = ("env.id=probes:Const", f"env.kwargs.ending={ending}", *ONE_UPDATE)
    row = train("ppo", *TINY["ppo"], *settings).metrics.iloc[-1]
    assert (row.episode_return, row.step_reward, row.truncated_share) == (5, 1, share)
    assert row.clip_fraction == 0


def test_update_size_is_how_far_the_weights_moved(train):
    settings = ("frames=64", "epochs=1", "batch_size=64", "env.id=Pendulum-v1")
    start = weights_after(train, *settings, "optim.lr=0").actor_network.parameters()
    with parts_of_run() as parts:
        result = train("ppo", *TINY["ppo"], *settings)
    moves = [new - old for new, old in zip(parts.learner.actor.parameters(), start, strict=True)]
    distance = torch.nn.utils.get_total_norm(moves).item()
    assert result.metrics.update_size.iloc[-1] == pytest.approx(distance, rel=1e-3)
