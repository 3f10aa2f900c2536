from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from tensordict import TensorDict

from torchrl_ext.data.buffer import TransitionBuffer
from torchrl_ext.data.samplers import MASK, PrioritizedSampler, UniformSampler
from torchrl_ext.data.storage import TransitionStorage
from torchrl_ext.envs import Group

VECTORS = Group(spaces.Box(0, np.inf, (3,)), spaces.Discrete(2))
ORDERS = st.lists(st.integers(0, 2), min_size=1, max_size=20)
quick = settings(derandomize=True, max_examples=30, deadline=None, database=None)


def rollout(writer, number, steps, length=1000):
    """Two copies observe `[copy, episode, t]` and are paid t."""
    copy, step = torch.meshgrid(torch.arange(2), torch.arange(steps), indexing="ij")
    step = step + number * steps
    observation = torch.stack([2 * writer + copy, step // length, step % length], -1).float()
    t = observation[..., 2:]
    following = {"observation": observation + torch.eye(3)[2], "reward": t}
    view = {"observation": observation, "is_init": t == 0, "next": following}
    return TensorDict({"agent": view}, copy.shape)


def buffer_of(size, steps, sampler=None, group=VECTORS, n_step=1, **options):
    storage = TransitionStorage([group], size, 2, n_step=n_step, rollout_steps=steps)
    return TransitionBuffer(storage, sampler or UniformSampler(), 64, **options)


def filled(order, size, steps, episode, **options):
    torch.manual_seed(0)
    buffer = buffer_of(size, steps, **options)
    for place, writer in enumerate(order):
        buffer.extend(rollout(writer, order[:place].count(writer), steps, episode), writer=writer)
    return buffer


@quick
@given(ORDERS, st.integers(2, 90), st.integers(1, 5), st.integers(1, 12), st.integers(2, 7))
def test_n_steps_follow_one_writer_across_its_rollouts(order, size, steps, episode, n_step):
    view = filled(order, size, steps, episode, n_step=n_step).sample()["agent"]
    (copy, number, t), later = view["observation"].T, view["next", "observation"]
    written = steps * torch.tensor(order).bincount()[copy.long() // 2]
    taken = torch.minimum(episode - t, written - number * episode - t).clamp(max=n_step)
    assert torch.equal(later, torch.stack([copy, number, t + taken], -1))
    assert torch.equal(view["next", "reward"][:, 0], taken * (2 * t + taken - 1) / 2)


@quick
@given(ORDERS, st.integers(2, 90), st.integers(1, 5), st.integers(1, 12), st.integers(1, 6))
def test_a_sequence_is_consecutive_steps_of_one_copy(order, size, steps, episode, length):
    buffer = filled(order, size, steps, episode, length=length, burn_in=2)
    batch = buffer.sample()
    observed, mask = batch["agent", "observation"], batch["agent"][MASK]
    expected = observed[:, :1] + torch.arange(length + 2)[:, None] * torch.eye(3)[2]
    assert (observed == expected)[mask].all()
    drawn = buffer.storage.get(batch["index"])["agent", "observation"]
    assert ((observed == drawn).all(-1) & mask).any(-1).all()


def test_a_sequence_is_longer_than_a_rollout():
    view = filled(10 * [0, 1], 1000, 2, 1000, length=6, burn_in=2).sample(200)["agent"]
    t = view["observation"][..., 2]
    assert torch.equal(t, (t[:, :1] + torch.arange(8)).clamp(max=19))


def test_images_of_interleaved_writers_come_back_exactly():
    group = Group(spaces.Box(0, 255, (8, 8, 3), np.uint8), spaces.Discrete(2))
    buffer, written = buffer_of(100, 3, group=group), []
    for writer, number in [(0, 0), (1, 0), (1, 1), (0, 1)]:
        views = rollout(writer, number, 3)
        for key in (("agent", "observation"), ("agent", "next", "observation")):
            shade = (views[key] @ torch.tensor([20.0, 0, 1])).to(torch.uint8)
            views[key] = shade[..., None, None, None].expand(2, 3, 8, 8, 3).clone()
        buffer.extend(views, writer=writer)
        written.append(views.transpose(0, 1).reshape(-1))
    assert (buffer.storage.get(torch.arange(24)) == torch.cat(written)).all()


def test_writers_bring_priorities_and_an_update_of_an_overwritten_row_is_dropped():
    torch.manual_seed(0)
    buffer = buffer_of(4, 1, PrioritizedSampler(4, alpha=1, beta=1, eps=0))
    for number, priorities in enumerate([(9.0, 9), (1.0, 2), (3.0, 4)]):
        buffer.extend(rollout(0, number, 1), priorities=torch.tensor(priorities)[:, None])
    # Rows 4 and 5 now lie where rows 0 and 1 did.
    buffer.update_priority(torch.tensor([0, 1]), torch.tensor([100.0, 100]))
    buffer.update_priority(torch.tensor([0, 4, 2]), torch.tensor([100.0, 2, 2]))
    shares = buffer.sample(20_000)["index"].bincount() / 20_000
    assert shares.tolist() == pytest.approx([0, 0, 0.2, 0.2, 0.2, 0.4], abs=0.015)


def test_rows_overwritten_before_they_are_prefetched_are_drawn_again(monkeypatch):
    buffer = filled([0, 0], 16, 4, 1000, length=3)
    draw = buffer.sampler.sample

    def overtaken(*arguments):
        monkeypatch.undo()
        drawn = draw(*arguments)
        for number in range(2):
            buffer.extend(rollout(1, number, 4), writer=1)
        return drawn

    monkeypatch.setattr(buffer.sampler, "sample", overtaken)
    (batch,) = buffer.samples(1, prefetch=1)
    assert batch["index"].min() >= 16


def test_threads_add_while_another_samples_and_updates():
    buffer = buffer_of(64, 4, PrioritizedSampler(64, alpha=0.5, beta=1), n_step=3)
    buffer.extend(rollout(3, 0, 4), writer=3)

    def write(writer):
        return [buffer.extend(rollout(writer, number, 4), writer=writer) for number in range(60)]

    with ThreadPoolExecutor(3) as pool:
        writers = [pool.submit(write, writer) for writer in range(3)]
        while not all(writer.done() for writer in writers):
            batch = buffer.sample()
            view = batch["agent"]
            moved = view["next", "observation"] - view["observation"]
            assert torch.equal(moved, view["steps_to_next_obs"] * torch.eye(3)[2])
            buffer.update_priority(batch["index"], torch.rand(64))
    rows = torch.cat([rows for writer in writers for rows in writer.result()])
    assert rows.sort().values.tolist() == list(range(8, 8 + 3 * 60 * 8))
