"""Advantages and both losses, against values worked by hand."""

from math import exp, log
from types import SimpleNamespace

import pytest
import torch
from llm_tools import tiny_run
from run_tools import rows

from torchrl_ext.envs.groups import MASK
from torchrl_ext.llm.batches import stacked
from torchrl_ext.llm.groups import ScoredGroup
from torchrl_ext.llm.training import (
    GRPOLoss,
    SFTLoss,
    best_of_group,
    group_advantages,
    sampled_log_probs,
)
from torchrl_ext.training import checkpoints

CPU = torch.device("cpu")


def group(*scores, **fields):
    size = len(scores)
    return ScoredGroup([[5, 6]] * size, [[-100, 6]] * size, list(scores), **fields)


def two_replies():
    """Three trained tokens, with chances 0.6, 0.2 and 0.1, among a prompt, a turn and padding."""
    replies = ScoredGroup(
        tokens=[[1, 2, 3, 4, 5], [1, 2, 6]],
        masks=[[-100, -100, 3, -100, 5], [-100, -100, 6]],
        scores=[1, 0],
        inference_logprobs=[[1, 1, log(0.4), 1, log(0.2)], [1, 1, log(0.2)]],
    )
    batch = stacked([replies], CPU)
    batch["ref_log_prob"] = torch.full((2, 5), log(0.2))
    now = torch.tensor([[0.9, 0.9, 0.6, 0.9, 0.2], [0.9, 0.9, 0.1, 0.9, 0.9]]).log()
    now.requires_grad_()
    return batch, now, SimpleNamespace(log_probs=lambda *_: now, device=CPU, tokenizer="unused")


# The reference's chance over the model's is 1/3, 1 and 2, and each token costs r - log r - 1.
KL = ((1 / 3 - log(1 / 3) - 1) + 0 + (2 - log(2) - 1)) / 3


@pytest.mark.parametrize(
    ("sign", "objective", "gradient"),
    [
        # The ratios are 1.5, 1 and 0.5. One that has gone its advantage's way is clipped.
        (1, -(1.3 * 0.5 + 0.5 - 0.8 * 0.5) / 3, [0, -0.5 / 3, 0]),
        (-1, -(-1.5 * 0.5 - 0.5 + 0.5 * 0.5) / 3, [0.75 / 3, 0.5 / 3, -0.25 / 3]),
    ],
)
def test_grpo_is_a_mean_over_trained_tokens(sign, objective, gradient):
    batch, now, model = two_replies()
    batch["advantage"] = sign * group_advantages(batch, normalize=False)
    figures = GRPOLoss(model, 0.1, clip_epsilon=(0.2, 0.3))(batch)
    losses = {name: value.item() for name, value in figures.items() if name.startswith("loss")}
    assert losses == pytest.approx({"loss_objective": objective, "loss_kl_to_ref": 0.1 * KL})
    assert figures["clip_fraction"].item() == pytest.approx(2 / 3)
    figures["loss_objective"].backward()
    assert now.grad[batch[MASK]].tolist() == pytest.approx(gradient)
    assert not now.grad[~batch[MASK]].any()


@pytest.mark.filterwarnings("error::FutureWarning")
def test_expert_iteration_is_the_likelihood_of_trained_tokens():
    batch, _, model = two_replies()
    figures = SFTLoss(model, 0.1)(batch)
    assert exp(-3 * figures["loss_sft"].item()) == pytest.approx(0.6 * 0.2 * 0.1)
    assert figures["loss_kl_to_ref"].item() == pytest.approx(0.1 * KL)


def test_a_rollout_is_compared_with_its_own_group_alone():
    batch = stacked([group(1, 0, 0, 0), group(1e6 + 0.1, 1e6 + 0.1, 1e6 + 0.1), group(7)], CPU)
    assert group_advantages(batch, False)[:, 1].tolist() == pytest.approx(
        [0.75, -0.25, -0.25, -0.25, 0, 0, 0, 0], abs=1e-6
    )
    assert group_advantages(batch, True)[:, 1].tolist() == pytest.approx(
        [1.5, -0.5, -0.5, -0.5, 0, 0, 0, 0], abs=1e-3
    )
    assert best_of_group(batch).tolist() == [True, False, False, False, True, True, True, True]


def test_what_an_atropos_group_says_of_its_advantages_and_log_probs_is_used():
    given = group(1, 0, advantages=[[0, 3], [0, 4]], inference_logprobs=[[1, -2], [1, 1]])
    muted = group(1, 0, overrides=[{}, {"set_advantage_to_zero": True}], inference_logprobs=[])
    batch = stacked([given, muted], CPU)
    assert group_advantages(batch, False)[:, 1].tolist() == [3, 4, 0.5, 0]
    filled = sampled_log_probs(lambda tokens, mask: -7.0 * mask, batch, chunks=3)
    assert filled[:, 1].tolist() == [-2, -7, -7, -7]


@pytest.mark.parametrize("recipe", ["grpo", "expert_iteration"])
def test_accumulating_gives_the_gradient_of_one_batch(train, recipe):
    settings = ("frames=64", "prompts_per_round=8", "generation.max_new_tokens=6", "kl_coeff=0.5")
    settings += ("optim.max_grad_norm=null", "generation.temperature=0.7")
    runs = [train(recipe, *tiny_run(), *settings, f"chunks={n}").dir for n in (1, 3)]
    states = [checkpoints.open_run(run, text_too=True)["update"]["learners"][0] for run in runs]
    whole, in_parts = (state["optimizers"][0]["means"] for state in states)
    assert all(mean.any() for mean in whole)
    torch.testing.assert_close(whole, in_parts, atol=1e-6, rtol=1e-4)
    last = rows(runs[0])[-1]
    assert float(last["kl_to_ref"]) == pytest.approx(0, abs=1e-8)
    if recipe == "grpo":  # Training scores the very policy that sampled.
        assert float(last["kl_approx"]) == pytest.approx(0, abs=1e-5)
