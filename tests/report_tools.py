"""Runs' folders with chosen scores, so that a report's figures can be worked by hand."""

import json
from pathlib import Path

import yaml


def store(folder, score, seed=0, env="Cart", recipe="ppo", frames=100, finished=True, **config):
    """Its evaluations are half of `score` at half of its frames, and `score` at the end."""
    folder = Path(folder)
    folder.mkdir(parents=True)
    env = env if isinstance(env, dict) else {"id": env}
    config |= {"recipe": recipe, "script": recipe, "seed": seed, "frames": frames, "env": env}
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    (folder / "metrics.csv").write_text(
        "frames,seconds,episode_return,eval_return\n"
        f"{frames // 4},1,-1,\n{frames // 2},2,-2,{score / 2}\n{frames},4,-3,{score}\n"
    )
    if finished:
        result = {"eval_return": score, "frames": frames, "seconds": 4}
        (folder / "result.json").write_text(json.dumps(result))
    return folder


def store_seeds(folder, scores, first=0, **options):
    seeds = enumerate(scores, first)
    return [store(Path(folder, f"seed={seed}"), score, seed, **options) for seed, score in seeds]
