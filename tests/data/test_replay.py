import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from tensordict import TensorDict
from torchrl.data import ReplayBuffer

from torchrl_ext.data.buffer import TransitionBuffer
from torchrl_ext.data.samplers import MASK, PrioritizedSampler, UniformSampler
from torchrl_ext.data.storage import TransitionStorage
from torchrl_ext.envs import Group

VECTORS = Group(spaces.Box(0, np.inf, (3,)), spaces.Discrete(2))
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
quick = settings(derandomize=True, max_examples=30, deadline=None, database=None)


def counters(lengths, steps, terminated=False):
    """`[copies, steps]` views that observe `[copy, episode, t]` and pay t + 1."""
    copy, step = torch.meshgrid(torch.arange(len(lengths)), torch.arange(steps), indexing="ij")
    length = torch.tensor(lengths).unsqueeze(1)
    t, observation = step % length, torch.stack([copy, step // length, step % length], -1).float()
    done = (t == length - 1).unsqueeze(-1)
    following = {
        "observation": observation + torch.tensor([0, 0, 1]),
        "reward": t.unsqueeze(-1) + 1.0,
        "done": done,
        "terminated": done & terminated,
    }
    view = {"observation": observation, "is_init": (t == 0).unsqueeze(-1), "next": following}
    return TensorDict({"agent": view}, copy.shape)


def filled(
    views, size=100, sampler=None, group=VECTORS, length=None, burn_in=0, round_=1, **options
):
    storage = TransitionStorage([group], size, len(views), **options)
    buffer = TransitionBuffer(
        storage, sampler or UniformSampler(), 64, length=length, burn_in=burn_in
    )
    for part in views.split(round_, 1):
        buffer.extend(part)
    return buffer


def test_keeps_the_newest_rows_and_samples_each_of_them():
    buffer = filled(counters([1000], 130))
    assert isinstance(buffer, ReplayBuffer)
    assert len(buffer) == 100
    torch.manual_seed(0)
    assert buffer.sample(3000)["agent", "observation"][:, 2].unique().tolist() == [*range(30, 130)]


@pytest.mark.parametrize("round_", [1, 3])
@pytest.mark.parametrize(
    ("terminated", "targets"),
    [
        (True, [2.75 + 0.125 * 300, 4.5, 5, 4]),
        (False, [2.75 + 0.125 * 300, 4.5 + 0.125 * 400, 5 + 0.25 * 400, 4 + 0.5 * 400]),
    ],
)
def test_n_step_targets(terminated, targets, round_):
    """Rewards 1, 2, 3, 4 and V(s_t) = 100 t, with another episode right behind."""
    buffer = filled(counters([4], 8, terminated), n_step=3, gamma=0.5, round_=round_)
    view = buffer.storage.get(torch.arange(4))["agent"]
    value = 100 * view["next", "observation"][:, 2:] * ~view["next", "terminated"]
    found = view["next", "reward"] + 0.5 ** view["steps_to_next_obs"] * value
    assert found.flatten().tolist() == targets
    assert view["observation"][:, 2].tolist() == [0, 1, 2, 3]


LENGTHS = st.lists(st.integers(1, 9), min_size=1, max_size=4)


@quick
@given(LENGTHS, st.integers(1, 60), st.integers(1, 40), st.integers(2, 5), st.integers(1, 7))
def test_n_step_stays_within_one_episode_of_one_copy(lengths, steps, size, n_step, round_):
    torch.manual_seed(0)
    view = filled(counters(lengths, steps), size, n_step=n_step, round_=round_).sample()["agent"]
    now, later = view["observation"], view["next", "observation"]
    taken = view["steps_to_next_obs"][:, 0]
    length = torch.tensor(lengths)[now[:, 0].long()]
    stored = steps - now[:, 1] * length - now[:, 2]
    assert torch.equal(now[:, :2], later[:, :2])
    assert torch.equal(later[:, 2] - now[:, 2], taken.float())
    assert torch.equal(taken, torch.minimum(length - now[:, 2], stored).clamp(max=n_step).long())
    assert torch.equal(view["next", "reward"][:, 0], taken * (now[:, 2] + 1 + later[:, 2]) / 2)


@quick
@given(LENGTHS, st.integers(1, 60), st.integers(1, 40), st.integers(1, 6), st.integers(0, 3))
def test_a_sequence_is_consecutive_steps_of_one_episode(lengths, steps, size, length, burn_in):
    torch.manual_seed(0)
    buffer = filled(counters(lengths, steps), size, length=length, burn_in=burn_in)
    batch = buffer.sample()
    observed, mask = batch["agent", "observation"], batch["agent"][MASK]
    assert batch.shape == (64, length + burn_in)
    assert (observed[..., :2] == observed[:, :1, :2]).all()
    consecutive = observed[..., 2] == observed[:, :1, 2] + torch.arange(length + burn_in)
    assert consecutive[mask].all()
    drawn = buffer.storage.get(batch["index"])["agent", "observation"]
    assert ((observed == drawn).all(-1) & mask).any(-1).all(), "the drawn row must be trained on"


def test_burn_in_is_masked_except_at_an_episodes_start():
    torch.manual_seed(0)
    view = filled(counters([50], 50), length=4, burn_in=2).sample(500)["agent"]
    from_start = view["observation"][:, 0, 2] == 0
    assert from_start.any()
    assert torch.equal(view[MASK][:, 0], from_start)


def test_an_episode_that_a_resume_cut_off_is_not_joined_to_the_next():
    views = torch.cat([counters([9], 3), counters([9], 3)], 1)
    steps = filled(views, n_step=3).storage.get(torch.arange(3))["agent", "steps_to_next_obs"]
    assert steps.flatten().tolist() == [3, 2, 1]


@pytest.mark.parametrize("device", DEVICES)
def test_priorities_give_the_probabilities_and_weights_worked_by_hand(device):
    torch.manual_seed(0)
    sampler = PrioritizedSampler(100, alpha=0.5, beta=1, eps=0, device=device)
    views = counters([9], 3)
    buffer = filled(views[:, :2], sampler=sampler, device=device)
    buffer.update_priority(
        torch.tensor([0, 1], device=device), torch.tensor([1.0, 4], device=device)
    )
    batch = buffer.sample(30_000).cpu()
    assert batch["index"].float().mean().item() == pytest.approx(2 / 3, abs=0.01)
    assert torch.equal(batch["agent", "priority_weight"], 1 - batch["index"] / 2)
    buffer.extend(views[:, 2:])  # A new row has mass 2, and not the square root of that.
    shares = buffer.sample(30_000)["index"].bincount() / 30_000
    assert shares.tolist() == pytest.approx([0.2, 0.4, 0.4], abs=0.01)


@quick
@given(st.integers(2, 1500), st.integers(1, 2500), st.integers(20, 700))
def test_only_stored_rows_with_a_priority_are_drawn(size, steps, round_):
    torch.manual_seed(0)
    sampler = PrioritizedSampler(size, alpha=1, beta=1, eps=0)
    buffer = filled(counters([10_000], steps), size, sampler, round_=round_)
    rows = torch.arange(max(steps - size, 0), steps)
    buffer.update_priority(rows, (rows % 7 == rows[0] % 7).float())
    batch = buffer.sample(256)
    assert torch.isin(batch["index"], rows[::7]).all()
    assert torch.equal(batch["agent", "observation"][:, 2].long(), batch["index"])


def films(lengths, steps, shape, depth):
    """Views of random frames, stacked along the first axis as Gymnasium's wrapper does."""
    views = counters(lengths, steps)
    copy, episode, t = views["agent", "observation"].long().unbind(-1)
    generator = torch.Generator().manual_seed(0)
    frames = torch.randint(256, (997, *shape), dtype=torch.uint8, generator=generator)

    def stack(time):
        times = (time.unsqueeze(-1) + torch.arange(1 - depth, 1)).clamp(min=0)
        return frames[((copy * 301 + episode * 53).unsqueeze(-1) + times) % 997].flatten(2, 3)

    views["agent", "observation"], views["agent", "next", "observation"] = stack(t), stack(t + 1)
    space = spaces.Box(0, 255, views["agent", "observation"].shape[2:], np.uint8)
    return views, Group(space, spaces.Discrete(2))


@quick
@given(
    LENGTHS,
    st.integers(1, 150),
    st.integers(8, 400),
    st.sampled_from([((1, 8, 8), 4), ((3, 8, 8), 2), ((8, 8, 3), 1), ((16, 16), 1)]),
)
def test_images_come_back_exactly(lengths, steps, size, layout):
    views, group = films(lengths, steps, *layout)
    storage = filled(views, size, group=group, round_=5).storage
    rows = torch.arange(storage.first, storage.ring.written)
    assert len(rows) >= min(size, views.numel()) / 2
    assert (storage.get(rows) == views.transpose(0, 1).reshape(-1)[rows]).all()


def test_100_000_stacked_atari_transitions_take_under_a_gigabyte():
    views, group = films([40], 90, (1, 84, 84), depth=4)
    storage = filled(views, 100_000, group=group).storage
    columns = [column for ring in storage.rings.values() for column in ring.columns.values()]
    assert sum(column.nbytes for column in columns) < 0.8e9
    assert storage.rings["frames0"].written == 90 + 3  # one for each step and each episode
