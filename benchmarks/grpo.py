"""Seconds for one GRPO step, sampling included, beside TRL's GRPOTrainer.

Both sides get the same model, prompts, reward, precision, KL term and fused AdamW, and neither
recomputes activations. The clock is in the reward function, so the start is not timed.
"""

from __future__ import annotations

import argparse
import itertools
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TRL_PYTHON = Path(__file__).absolute().parents[1] / ".venv-trl/bin/python"
LR, KL_COEFF = 1e-6, 0.01

_rng = random.Random(0)
_PAIRS = [(_rng.randint(1, 99), _rng.randint(1, 99)) for _ in range(512)]
PROBLEMS = [(f"What is {a} + {b}?", str(a + b)) for a, b in _PAIRS]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=3)
parser.add_argument("--prompts", type=int, default=4)
parser.add_argument("--group-size", type=int, default=8)
parser.add_argument("--new-tokens", type=int, default=12)
parser.add_argument("--precision", choices=("float32", "bfloat16"), default="float32")
parser.add_argument("--side", choices=("ours", "trl"), help=argparse.SUPPRESS)


class Reward:
    """Prints the wall and CPU seconds of each step, and ends the process after the last."""

    def __init__(self, args: argparse.Namespace, untimed: int = 0) -> None:
        self._steps, self._rollouts = args.steps, args.prompts * args.group_size
        self._calls, self._ticks = -untimed, list[tuple[float, float]]()

    def __call__(self, reply: str, answer: str) -> float:
        self._calls += 1
        if self._calls > 0 and self._calls % self._rollouts == 0:
            self._ticks.append((time.perf_counter(), time.process_time()))
        if len(self._ticks) > self._steps:
            print(json.dumps(self._ticks))
            raise SystemExit
        return float(answer in reply)


def ours(args: argparse.Namespace) -> None:
    import torchrl_ext as tx
    from torchrl_ext.llm.tasks import Problem, Task

    reward = Reward(args, untimed=1)  # the one prompt that it is evaluated on at the start
    problems = [Problem(*each) for each in PROBLEMS]
    tx.register_task("timed")(
        lambda: Task(problems, lambda problem, reply: reward(reply, problem.answer))
    )
    tx.train(
        "grpo",
        *(f"model.id={MODEL}", f"model.precision={args.precision}", "task.id=timed"),
        *(f"prompts_per_round={args.prompts}", f"group_size={args.group_size}"),
        *(f"generation.max_new_tokens={args.new_tokens}", f"optim.lr={LR}", f"kl_coeff={KL_COEFF}"),
        *("device=cpu", "frames=1e6", "eval.episodes=1", "eval.every=0", "checkpoint.every=0"),
    )


def trl(args: argparse.Namespace) -> None:
    from datasets import Dataset
    from trl import GRPOConfig, GRPOTrainer

    reward = Reward(args)

    def rewards(completions: list[Any], answer: list[str], **_: Any) -> list[float]:
        return [
            reward(chat[0]["content"], own) for chat, own in zip(completions, answer, strict=True)
        ]

    config = GRPOConfig(
        per_device_train_batch_size=args.prompts * args.group_size,
        num_generations=args.group_size,
        max_completion_length=args.new_tokens,
        learning_rate=LR,
        beta=KL_COEFF,
        model_init_kwargs={"dtype": "float32"},
        bf16=args.precision == "bfloat16",
        gradient_checkpointing=False,
        optim="adamw_torch_fused",
        use_cpu=True,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    rows = [{"prompt": [{"role": "user", "content": p}], "answer": a} for p, a in PROBLEMS]
    GRPOTrainer(MODEL, rewards, config, Dataset.from_list(rows)).train()


def seconds(python: Path | str, side: str) -> tuple[float, float]:
    """The median step's wall and CPU seconds."""
    command = [str(python), str(Path(__file__).absolute()), f"--side={side}", *sys.argv[1:]]
    with tempfile.TemporaryDirectory() as folder:
        ended = subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True)
    ticks = json.loads(ended.stdout.splitlines()[-1])
    wall, cpu = (
        statistics.median(
            after[clock] - before[clock] for before, after in itertools.pairwise(ticks)
        )
        for clock in (0, 1)
    )
    print(f"{side}: {wall:.2f} s a step, {cpu:.2f} s of CPU", flush=True)
    return wall, cpu


def main() -> None:
    args = parser.parse_args()
    if args.side:
        {"ours": ours, "trl": trl}[args.side](args)
    elif not TRL_PYTHON.exists():
        parser.error("TRL is not installed. Run `make benchmark-grpo`.")
    else:
        peer, own = seconds(TRL_PYTHON, "trl"), seconds(sys.executable, "ours")
        print(f"{peer[0] / own[0]:.1f}× TRL's speed, {peer[1] / own[1]:.1f}× by CPU (goal: 1.5×)")


if __name__ == "__main__":
    main()
