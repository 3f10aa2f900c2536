"""Group relative policy optimisation (Shao et al., 2024).

PPO for a language model, with no critic: a reply's advantage is how its reward compares with
those of other replies to the same prompt. A KL term holds the model near where it began.
"""

from omegaconf import DictConfig

from torchrl_ext import UsageError, recipe
from torchrl_ext.llm.training import (
    GRPOLoss,
    LanguageModel,
    LanguageRun,
    group_advantages,
    sampled_log_probs,
    scored_by,
)
from torchrl_ext.training import Descent, Learner, Scheduled, Update


@recipe("grpo", run=LanguageRun)
def train(cfg: DictConfig, run: LanguageRun) -> None:
    if cfg.group_size < 2:
        raise UsageError("GRPO compares the replies to a prompt, so group_size must be 2 or more.")
    model = LanguageModel(cfg.model, run.device, cfg.generation.temperature)
    reference = model.reference() if cfg.kl_coeff else None

    loss = GRPOLoss(model, cfg.kl_coeff)
    upper = cfg.clip_epsilon if cfg.clip_epsilon_high is None else cfg.clip_epsilon_high
    learner = Learner(
        model,
        loss,
        Descent(loss, model, optim=cfg.optim, chunks=cfg.chunks),
        schedules=[
            Scheduled("clip_epsilon", loss.clip_epsilon_low, cfg.clip_epsilon),
            Scheduled("clip_epsilon_high", loss.clip_epsilon_high, upper),
        ],
        train_mode=False,  # Dropout would move the ratio before any update has.
    )
    update = Update([learner], run.compiler)

    rollouts = run.rollouts(model)
    for _ in run.rounds(rollouts, update):
        batch = rollouts.batch
        batch["advantage"] = group_advantages(batch, cfg.normalize.advantages)
        batch["log_prob"] = sampled_log_probs(model.log_probs, batch, cfg.chunks)
        if reference:
            batch["ref_log_prob"] = scored_by(reference, batch, cfg.chunks)
        for _ in range(cfg.epochs):
            update(batch)


if __name__ == "__main__":
    train.main()
