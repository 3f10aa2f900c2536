import itertools
import random

from torchrl_ext.llm.hub.batching import choose, quotas
from torchrl_ext.llm.hub.journal import Entry


def entries(sizes, envs=None):
    envs = envs or [None] * len(sizes)
    return [
        Entry(i, env, size, 0, 0) for i, (size, env) in enumerate(zip(sizes, envs, strict=True))
    ]


def ids(batch):
    return batch and [entry.id for entry in batch]


def test_an_old_group_is_passed_over_only_if_it_cannot_fit():
    assert ids(choose(entries([3, 5, 3, 4]), 10, {})) == [0, 2, 3]
    assert choose(entries([3, 3, 3, 3]), 10, {}) is None


def test_the_batch_is_the_oldest_of_all_exact_ones():
    draw = random.Random(0)
    for _ in range(300):
        sizes, total = draw.choices(range(1, 8), k=draw.randint(0, 8)), draw.randint(1, 20)
        subsets = (c for n in range(9) for c in itertools.combinations(range(len(sizes)), n))
        exact = [list(c) for c in subsets if sum(sizes[i] for i in c) == total]
        assert ids(choose(entries(sizes), total, {})) == min(exact, default=None)


def test_quotas_round_down_and_are_scaled_to_fit():
    assert quotas({0: 0.29, 1: 0.005, 2: 0}, 100) == {0: 29}
    assert quotas({0: 1, 1: 0.5}, 12) == {0: 8, 1: 4}


def test_every_batch_holds_each_minimum_in_whole_groups():
    draw = random.Random(0)
    for _ in range(100):
        envs = [0] * 40 + draw.sample([1] * 8 + [2] * 8, 16)
        queue = entries([(4, 3, 2)[env] for env in envs], envs)
        batch = choose(queue, 30, {1: 5, 2: draw.randint(3, 6)})
        counts = [sum(entry.size for entry in batch if entry.env == env) for env in range(3)]
        assert sum(counts) == 30
        assert counts[1] >= 5
        assert counts[2] >= 3


def test_envs_take_turns_when_their_minimums_cannot_all_fit():
    queue, served = entries([4] * 12, [0, 1, 2] * 4), []
    for _ in range(3):
        batch = choose(queue, 8, {0: 2, 1: 2, 2: 2})
        served.append([entry.env for entry in batch])
        queue = [entry for entry in queue if entry not in batch]
    assert served == [[0, 1], [2, 0], [1, 2]]
