import pytest
import torch
from gymnasium import spaces
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torchrl import objectives
from torchrl.modules import DistributionalQValueActor

from torchrl_ext.config import compose
from torchrl_ext.envs import Group
from torchrl_ext.models import QActor, QCritic, SquashedGaussianActor
from torchrl_ext.objectives import DistributionalDQNLoss, DQNLoss, REDQLoss, with_critics
from torchrl_ext.objectives.dqn import project

LINEAR = compose("dqn", "model.hidden=[]").model
BOX = spaces.Box(-1, 1, (1,))


def constant(module, outputs):
    head = module.network.trunks[0].head
    torch.nn.init.zeros_(head.weight)
    head.bias.data.copy_(torch.tensor(outputs))
    return module


def batch_of(actions, rewards, **more):
    rows = len(rewards)
    never = torch.zeros(rows, 1, dtype=torch.bool)
    following = {"reward": torch.tensor(rewards)[:, None], "done": never, "terminated": never}
    view = {"action": torch.tensor(actions)[:, None], "next": following, **more}
    batch = TensorDict(view, rows)
    batch["observation"], batch["next", "observation"] = torch.randn(2, rows, 1)
    return batch


def dqn_loss(kind, actor, gamma, **options):
    loss = kind(actor, action_space="categorical", **options)
    loss.make_value_estimator(gamma=gamma)
    objectives.HardUpdate(loss)
    return loss


@pytest.mark.parametrize("double", [False, True])
def test_the_target_ignores_an_illegal_actions_value(double):
    actor = constant(QActor(Group(BOX, spaces.Discrete(2), masked=True), LINEAR), [1.0, 100])
    batch = batch_of([0], [2.0], action_mask=torch.tensor([[True, False]]))
    batch["next", "action_mask"] = batch["action_mask"]
    result = dqn_loss(DQNLoss, actor, 1.0, double_dqn=double)(batch)
    assert (result["td_error"].item(), result["loss"].item()) == (2, 4)  # 2 + 1 against 1


def test_double_targets_choose_online_and_value_with_the_target():
    actor = constant(QActor(Group(BOX, spaces.Discrete(2)), LINEAR), [3.0, 7])
    double, plain = (dqn_loss(DQNLoss, actor, 1.0, double_dqn=flag) for flag in (True, False))
    constant(actor, [1.0, 0])
    assert double(batch_of([1], [0.0]))["td_error"].item() == 3
    assert plain(batch_of([1], [0.0]))["td_error"].item() == 7


def test_priority_weights_count_once():
    actor = constant(QActor(Group(BOX, spaces.Discrete(2)), LINEAR), [0.0, 0])
    batch = batch_of([0, 0], [1.0, 4], priority_weight=torch.tensor([1, 0.5]))
    # The weighted squared errors are 1 and 8, and the weights sum to 1.5.
    assert dqn_loss(DQNLoss, actor, 0.9)(batch)["loss"].item() == pytest.approx(6)


def test_projection_worked_by_hand():
    values, probabilities = torch.tensor([-5.0, 0.25, 2]), torch.tensor([0.2, 0.4, 0.4])
    found = project(values, probabilities, torch.tensor([0.0, 1, 2]))
    assert found.tolist() == pytest.approx([0.5, 0.1, 0.4])


def test_distributional_loss_equals_torchrls():
    torch.manual_seed(0)
    actor = QActor(
        Group(BOX, spaces.Discrete(3)), LINEAR, dueling=True, atoms=11, v_min=-2, v_max=3
    )
    batch = batch_of(
        [0, 1, 2, 1], [0.3, -1.0, 5.0, 0.5], steps_to_next_obs=torch.tensor([[1], [2], [3], [1]])
    )
    batch["next", "terminated"] = torch.tensor([[False], [True], [False], [False]])

    def logits(observation):
        return actor.distributions(TensorDict(observation=observation)).mT

    theirs = DistributionalQValueActor(
        TensorDictModule(logits, ["observation"], ["action_value"]),
        actor.support,
        action_space="categorical",
    )
    expected = objectives.DistributionalDQNLoss(theirs, gamma=0.9, delay_value=False)(batch.clone())
    found = dqn_loss(DistributionalDQNLoss, actor, 0.9, double_dqn=True)(batch)
    torch.testing.assert_close(found["loss"], expected["loss"])


def test_redq_targets_a_random_pair_and_follows_the_mean():
    torch.manual_seed(0)
    group = Group(BOX, BOX)
    critics = [constant(QCritic(group, LINEAR), [value]) for value in (1.0, 2.0, 6.0)]
    options = {"target_entropy": -1.0, "alpha_init": 1e-12}
    loss = with_critics(REDQLoss, SquashedGaussianActor(group, LINEAR), critics, **options)
    loss.make_value_estimator(gamma=0.5)
    objectives.SoftUpdate(loss, tau=0.1)
    batch = batch_of([0.0], [0.0], steps_to_next_obs=torch.tensor([[2]]))
    targets = [round(loss._compute_target_v2(batch).item(), 4) for _ in range(90)]
    assert set(targets) == {0.25, 0.5}
    assert targets.count(0.5) == pytest.approx(30, abs=12)  # one pair in three lacks the first
    assert loss.actor_loss(batch)[0].item() == pytest.approx(-3)


def test_a_single_critic_keeps_its_weights_and_is_trainable():
    group = Group(BOX, BOX)
    critic = QCritic(group, LINEAR)
    weight = critic.network.trunks[0].head.weight.detach().clone()
    actor = SquashedGaussianActor(group, LINEAR)
    loss = with_critics(objectives.SACLoss, actor, [critic], target_entropy=-1.0)
    stacked = loss.qvalue_network_params["network", "trunks", "0", "head", "weight"]
    assert stacked.requires_grad
    assert torch.equal(stacked[0], weight)
