"""Expert iteration (Anthony et al., 2017), with sampling as the search.

A language model replies to each prompt several times, and is fine-tuned on the best replies.
"""

from omegaconf import DictConfig

from torchrl_ext import recipe
from torchrl_ext.errors import notify
from torchrl_ext.llm.training import LanguageModel, LanguageRun, SFTLoss, best_of_group, scored_by
from torchrl_ext.training import Descent, Learner, Update


@recipe("expert_iteration", run=LanguageRun)
def train(cfg: DictConfig, run: LanguageRun) -> None:
    model = LanguageModel(cfg.model, run.device, cfg.generation.temperature)
    reference = model.reference() if cfg.kl_coeff else None

    loss = SFTLoss(model, cfg.kl_coeff)
    descent = Descent(loss, model, optim=cfg.optim, chunks=cfg.chunks)
    update = Update([Learner(model, loss, descent, train_mode=False)], run.compiler)

    rollouts = run.rollouts(model)
    for _ in run.rounds(rollouts, update):
        best = rollouts.batch[best_of_group(rollouts.batch)]
        if cfg.reward_above is not None:  # The best of a group of failures is still one.
            best = best[best["reward"] > cfg.reward_above]
        if not len(best):
            continue
        if reference:
            best["ref_log_prob"] = scored_by(reference, best, cfg.chunks)
        for _ in range(cfg.epochs):
            update(best)
    if not update.steps:
        notify(f"Nothing was learned: no reply beat reward_above={cfg.reward_above}.")


if __name__ == "__main__":
    train.main()
