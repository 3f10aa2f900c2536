"""Twin delayed DDPG (Fujimoto et al., 2018).

With one critic, no delay and no target noise, it is DDPG (Lillicrap et al., 2016), and with a
centralised critic as well, MADDPG (Lowe et al., 2017).
"""

from collections.abc import Callable, Mapping
from typing import Any

from omegaconf import DictConfig
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.objectives import SoftUpdate, TD3Loss

from torchrl_ext import recipe
from torchrl_ext.envs import Group
from torchrl_ext.models import DeterministicActor, QCritic, running_statistics
from torchrl_ext.objectives import with_critics
from torchrl_ext.training import Descent, Every, Learner, Run, Scheduled, Update


def td3(group: Group, cfg: DictConfig) -> Learner:
    actor = DeterministicActor(group, cfg.model)
    noise = Scheduled("exploration_noise", actor.noise, cfg.exploration_noise)

    def objective(_: TensorDictBase, own: TensorDictBase) -> dict[str, Tensor]:
        return {"loss_actor": -own["state_action_value"]}

    return delayed_learner(actor, objective, cfg, cfg.loss, noise)


def delayed_learner(
    actor: DeterministicActor,
    objective: Callable[[TensorDictBase, TensorDictBase], dict[str, Tensor]],
    cfg: DictConfig,
    options: Mapping[str, Any],
    *schedules: Scheduled,
) -> Learner:
    """The critics, and at every `policy_delay`-th step the actor's `objective` and the targets."""
    group = actor.group
    critics = [QCritic(group, cfg.model, **cfg.critic) for _ in range(cfg.num_critics)]
    loss = with_critics(TD3Loss, actor, critics, bounds=(-1.0, 1.0), loss_function="l2", **options)
    loss.make_value_estimator(gamma=cfg.gamma, device=group.device)

    def critic_loss(batch: TensorDictBase) -> dict[str, Tensor]:
        """The squared error against r + γ min Q'(s', π'(s') + clipped noise)."""
        value, details = loss.value_loss(batch)
        return {"loss_qvalue": value, "td_error": details["td_error"].amax(0).sqrt()}

    def actor_loss(batch: TensorDictBase) -> dict[str, Tensor]:
        """From π(s) and its value to the first critic. TorchRL's would evaluate all critics."""
        first = loss.qvalue_network_params.data[0]
        with (
            first.to_module(critics[0], preserve_module_state=False),
            running_statistics(critics[0]),
        ):
            return objective(batch, critics[0](actor(batch.copy())))

    return Learner(
        actor,
        loss,
        Descent(critic_loss, loss.qvalue_network_params, optim=cfg.optim, name="critic"),
        Descent(actor_loss, actor, optim=cfg.optim, every=cfg.policy_delay),
        Every(cfg.policy_delay, SoftUpdate(loss, tau=cfg.tau).step),
        schedules=schedules,
    )


@recipe("td3")
def train(cfg: DictConfig, run: Run) -> None:
    learners = run.each_group(td3)
    run.fit(run.replay(learners), Update(learners, run.compiler))


if __name__ == "__main__":
    train.main()
