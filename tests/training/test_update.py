import pytest
import torch
from gymnasium import spaces
from tensordict import TensorDict

from torchrl_ext import NonFiniteError
from torchrl_ext.config import compose
from torchrl_ext.envs import Group
from torchrl_ext.graph import Compiler
from torchrl_ext.models import DeterministicActor
from torchrl_ext.schedules import value_at
from torchrl_ext.training import Descent, Every, Learner, Update

BOX = spaces.Box(-1, 1, (2,))


def regression(*overrides, more=()):
    cfg = compose("sac", "model.hidden=[4]", *overrides)
    torch.manual_seed(0)
    actor = DeterministicActor(Group(BOX, BOX), cfg.model)

    def objective(view):
        return {"loss": (actor.network(view) - view["goal"]).square().mean()}

    learner = Learner(actor, actor, Descent(objective, actor, optim=cfg.optim), *more)
    return actor, objective, Update([learner], Compiler("trace"))


def batches(count):
    generator = torch.Generator().manual_seed(1)
    for _ in range(count):
        observation, goal = 5 * torch.randn(2, 8, 2, generator=generator)
        yield TensorDict({"agent": {"observation": observation, "goal": goal}}, 8)


@pytest.mark.parametrize(
    ("overrides", "reference"),
    [
        (["optim.weight_decay=0.1"], lambda p: torch.optim.AdamW(p, 0.01, weight_decay=0.1)),
        (
            ["optim.name=rmsprop", "optim.betas=[0,0.9]"],
            lambda p: torch.optim.RMSprop(p, 0.01, 0.9),
        ),
    ],
)
def test_equals_torchs_optimiser_with_clipping(overrides, reference):
    ours, _, update = regression("optim.lr=0.01", "optim.max_grad_norm=0.5", *overrides)
    theirs, objective, _ = regression()
    optimizer = reference(theirs.parameters())
    for batch in batches(10):
        optimizer.zero_grad()
        loss = objective(batch["agent"])["loss"]
        loss.backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        optimizer.step()
        assert update(batch)["loss"] == pytest.approx(loss.item(), rel=1e-5)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_phases_keep_their_periods():
    often, rarely = torch.zeros(()), torch.zeros(())
    *_, update = regression(
        more=[Every(3, lambda: often.add_(1)), Every(40, lambda: rarely.add_(1))]
    )
    for batch in batches(100):
        update(batch)
    assert (often, rarely) == (33, 2)


def test_a_schedule_reaches_the_graph():
    actor, _, update = regression("optim.lr={start:0.1,end:0}")
    update(next(batches(1)))
    before = [parameter.clone() for parameter in actor.parameters()]
    update.set_progress(1)
    update(next(batches(1)))
    assert all(map(torch.equal, before, actor.parameters()))


def test_metrics_are_means_since_they_were_last_taken():
    *_, update = regression()
    losses = [update(batch)["loss"] for batch in batches(3)]
    assert update.take_metrics()["loss"] == pytest.approx(sum(losses) / 3)
    assert update.take_metrics() == {"updates": 3}


def test_a_nan_loss_is_named():
    *_, update = regression()
    update(next(batches(1)) * torch.nan)
    with pytest.raises(NonFiniteError, match="frame 7: NaN or infinity in loss"):
        update.refuse_non_finite(7)


@pytest.mark.parametrize(
    ("schedule", "values"),
    [
        (3, [3, 3, 3]),
        ({"start": 4, "end": 0}, [4, 3, 0]),
        ({"start": 1, "end": 3, "over": 0.5}, [1, 2, 3]),
        ({"start": 1, "end": 0, "shape": "cosine"}, [1, 0.853553, 0]),
    ],
)
def test_schedules(schedule, values):
    assert [value_at(schedule, share) for share in (0, 0.25, 1)] == pytest.approx(values)
