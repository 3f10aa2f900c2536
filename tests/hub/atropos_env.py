"""An env on Atropos's BaseEnv, run by .venv-atropos. It prints each group's number as it sends it.

A coin stands in for the inference server: it replies a, b or c, and only b is paid.
"""

import asyncio
import itertools
import random
import sys

from atroposlib.envs.base import BaseEnv, BaseEnvConfig
from atroposlib.envs.server_handling.server_baseline import ServerBaseline


class Letters(BaseEnv):
    async def setup(self):
        self.numbers, self.coin = itertools.count(), random.Random(0)

    async def get_next_item(self):
        return {"number": next(self.numbers)}

    async def collect_trajectory(self, item):
        chat = [{"role": "user", "content": "a0123"}]
        text = self.tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
        letter = self.coin.choice("abc")
        prompt, reply = self.tokenizer.encode(text), self.tokenizer.encode(letter)
        await asyncio.sleep(0.02)
        rollout = {"tokens": prompt + reply, "masks": [-100] * len(prompt) + reply}
        # The padding takes the body past the size at which Atropos gzips it.
        overrides = {"number": item["number"], "padding": " " * 300}
        return rollout | {"scores": float(letter == "b"), "group_overrides": overrides}, []

    async def add_rollouts_for_wandb(self, scored_data, item=None):
        print(item["number"], flush=True)

    async def evaluate(self):
        pass


address, tokenizer = sys.argv[1:]
config = BaseEnvConfig(
    rollout_server_url=address,
    tokenizer_name=tokenizer,
    wandb_name="letters",
    use_wandb=False,
    max_batches_offpolicy=20,
    min_items_sent_before_logging=10**9,  # Its stand-in server has no metrics to give.
)
asyncio.run(Letters(config, ServerBaseline(), testing=True).env_manager())
