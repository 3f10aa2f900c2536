"""Real actors: in local processes, and on a Ray cluster of two nodes on loopback."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import psutil
import pytest
import torch
from actor_tools import Parent, survivors
from env_tools import policy_for
from probes import Const
from recipe_cases import TINY, TINY_ACTORS
from run_tools import QUIET, TRAIN, slow, wait_for

import torchrl_ext as tx
from torchrl_ext.distributed.actor_collection import ActorCollection
from torchrl_ext.distributed.cluster import cluster, self_contained
from torchrl_ext.envs import EnvMaker
from torchrl_ext.envs.processes import DiedError, Process, replies
from torchrl_ext.graph import Compiler

NODE = {"num_cpus": 1, "object_store_memory": 80 * 2**20, "include_dashboard": False}


@pytest.fixture(scope="module")
def two_nodes():
    utilities = pytest.importorskip("ray.cluster_utils")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        # Ray would note the address in a shared folder, which a new machine lacks.
        with self_contained(), mock.patch("ray._private.utils.write_ray_address"):
            nodes = utilities.Cluster(True, head_node_args=NODE | {"temp_dir": folder})
            nodes.add_node(**NODE)
        yield nodes
        nodes.shutdown()


@pytest.fixture
def where(request):
    """The overrides that put actors there."""
    if request.param == "two nodes":
        return "collector=ray", f"ray.address={request.getfixturevalue('two_nodes').address}"
    return ("collector=ray",) if request.param == "own ray" else ("collector=actors",)


@contextlib.contextmanager
def two_actors(name, address=None, timeout=120):
    """Of an env whose module lies only in the working directory."""
    Path("my_lab.py").write_text("from actor_tools import Located\nclass Mine(Located): pass")
    sys.modules.pop("my_lab", None)
    make = EnvMaker({"id": "my_lab:Mine", "num_envs": 4, "kwargs": {"folder": str(Path.cwd())}})
    env, config = make(0), {"name": name, "workers": 2, "sync": True, "timeout": timeout}
    policy, ray = policy_for(env), {"address": address, "actor_options": {}}
    options = {"config": config, "seed": 0, "compiler": Compiler(False), "ray": ray}
    with contextlib.closing(ActorCollection(env, make, policy, 8, **options)) as collection:
        head = [p for p in policy.parameters() if p.shape == (2,)][-1]

        def round_with(favourite):
            """Each actor's process id, and how many steps it had taken before."""
            head.data.copy_(100 * torch.eye(2)[favourite])
            view = collection.collect()["agent"]
            assert (view["action"] == favourite).all()
            assert (view["next", "observation"] - view["observation"] == torch.eye(4)[2]).all()
            _, episode, t, process = view["observation"][::2, 0].long().T
            return process.tolist(), (5 * episode + t).tolist()

        yield SimpleNamespace(round_with=round_with, collection=collection, config=config)


def test_local_actors_take_new_weights_and_a_killed_one_is_replaced(capfd):
    with two_actors("actors") as actors:
        first, steps = actors.round_with(0)
        assert len({os.getpid(), *first}) == 3
        assert actors.round_with(1) == (first, [8, 8])
        os.kill(first[0], signal.SIGKILL)
        second, steps = actors.round_with(0)
        assert (second[0] not in first, second[1], steps) == (True, first[1], [0, 16])
        assert actors.collection.take_metrics()["actors_replaced"] == 1
        processes = list(map(psutil.Process, second))
    assert not survivors(processes, 0)
    assert "Actor 0 died (Killed). A new one takes its place." in capfd.readouterr().err


@pytest.mark.slow
def test_what_a_killed_process_had_started_ends_with_it():
    process = Process(Parent, "actor 0")
    process.send("spawn")
    program = psutil.Process(replies([process])[0])
    process.child.kill()
    with pytest.raises(DiedError, match="Killed"):
        replies([process])
    assert not survivors([program])


def test_on_two_nodes_a_killed_actor_and_a_killed_node_are_replaced(two_nodes):
    (node,) = two_nodes.worker_nodes
    raylet = node.all_processes["raylet"][0].process.pid
    Path(".env").write_text("not for the cluster")
    with two_actors("ray", two_nodes.address) as actors:
        first, _ = actors.round_with(0)
        assert actors.round_with(1) == (first, [8, 8])
        ray = pytest.importorskip("ray")
        seen = ray.get(ray.remote(lambda: [path.name for path in Path().iterdir()]).remote())
        assert ("my_lab.py" in seen, ".env" in seen) == (True, False)
        on_second_node = [psutil.Process(pid).ppid() == raylet for pid in first]
        assert sorted(on_second_node) == [False, True]
        far, near = on_second_node.index(True), on_second_node.index(False)

        two_nodes.remove_node(node, allow_graceful=False)
        second, steps = actors.round_with(0)
        assert second[far] not in first
        assert (second[near], steps[near], steps[far]) == (first[near], 16, 0)

        os.kill(second[near], signal.SIGKILL)
        third, steps = actors.round_with(1)
        assert third[near] not in second
        assert (third[far], steps[far], steps[near]) == (second[far], 8, 0)
        processes = list(map(psutil.Process, {*third}))
    assert not survivors(processes)
    with self_contained():
        two_nodes.add_node(**NODE)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["actors", "ray"])
@pytest.mark.parametrize("fate", ["hangs", "is stopped"])
def test_a_silent_actor_is_killed_and_replaced(request, name, fate):
    address = request.getfixturevalue("two_nodes").address if name == "ray" else None
    with two_actors(name, address) as actors:
        first, _ = actors.round_with(0)
        silent = psutil.Process(first[1])
        if fate == "hangs":
            Path(f"{first[1]}.pid").write_text("hang")
        else:
            silent.suspend()
        actors.config["timeout"] = 30
        second, steps = actors.round_with(1)
        assert (second[0], steps) == (first[0], [8, 0])
        assert not survivors([silent])


@pytest.mark.parametrize(
    ("where", "name"),
    [
        ("local", "SIGINT"),
        slow("two nodes", "SIGKILL"),
        slow("local", "SIGKILL"),
        slow("two nodes", "SIGINT"),
        *(slow("own ray", name) for name in ("SIGINT", "SIGTERM", "SIGKILL")),
    ],
    indirect=["where"],
)
def test_a_signal_ends_everything_even_a_hung_actor_and_the_run_resumes(where, name, tmp_path):
    task = ("env.id=actor_tools:Located", f"env.kwargs.folder={tmp_path}", "compile=false")
    settings = (*TINY_ACTORS["apex"], *QUIET, *task, *where, "collector.workers=1", "out=run")
    command = [*TRAIN, "apex", *settings, "frames=1e9", "checkpoint.every=128"]
    with subprocess.Popen(command, start_new_session=True) as run:
        try:
            wait_for(lambda: any(tmp_path.glob("run/checkpoints/[0-9]*.pt")), run)
            (file,) = tmp_path.glob("*.pid")
            file.write_text("hang")
            processes = [psutil.Process(int(file.stem)), *psutil.Process(run.pid).children(True)]
            os.killpg(run.pid, signal.Signals[name]) if name != "SIGKILL" else run.kill()
            status = run.wait(20)
        finally:
            run.kill()
    assert status == {"SIGINT": 130, "SIGTERM": 143, "SIGKILL": -9}[name]
    assert not survivors(processes)
    saved = max(int(path.stem) for path in tmp_path.glob("run/checkpoints/[0-9]*.pt"))
    resumed = tx.train("apex", "resume=run", f"frames={saved + 64}")
    assert resumed.summary["updates"] == (saved + 64 - 50) // 4


@pytest.mark.slow
@pytest.mark.parametrize("where", ["local", "two nodes"], indirect=True)
def test_an_error_in_an_actors_env_ends_the_run_with_its_traceback(train, where):
    @tx.register_env("fragile")
    class Fragile(Const):
        def step(self, action):
            raise ValueError("the reactor melted")

    with pytest.raises(ValueError, match=r"(?s)melted.*In actor 0.*in step"):
        train("impala", "env.id=fragile", *where, "collector.workers=1")


@pytest.mark.slow
@pytest.mark.parametrize("where", ["two nodes"], indirect=True)
def test_actors_that_find_no_room_end_the_run(train, where):
    needs = ("ray.actor_options.num_cpus=99", "collector.timeout=1")
    with pytest.raises(tx.UsageError, match=r"nothing within collector\.timeout=1 s.*run ends"):
        train("impala", *where, *needs)


@pytest.mark.slow
@pytest.mark.parametrize("where", ["two nodes"], indirect=True)
@pytest.mark.parametrize("recipe", ["ppo", "sac"])
def test_a_seed_fixes_a_synchronous_run_wherever_its_actors_are(train, where, recipe):
    task = (*TINY[recipe], "env.id=probes:Match", "env.num_envs=2", "rollout_steps=8")
    results = [
        train(recipe, *task, "gamma=0.5", "frames=800", *place)
        for place in (where, ["collector=actors"])
    ]
    weights = [tx.load(result.dir).policy.state_dict() for result in results]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert results[0].eval_return > 8


@pytest.mark.slow
@pytest.mark.parametrize("where", ["two nodes"], indirect=True)
@pytest.mark.parametrize("recipe", TINY_ACTORS)
def test_each_recipe_learns_on_ray(train, where, recipe):
    task = ("env.id=probes:Match", "gamma=0.5", "frames=1500")
    assert train(recipe, *TINY_ACTORS[recipe], *task, *where).eval_return > 8


@pytest.mark.slow
def test_a_ray_of_its_own_stays_on_loopback_and_starts_no_usage_reporter():
    pytest.importorskip("ray")
    before, handler = psutil.Process().children(True), signal.getsignal(signal.SIGTERM)
    with cluster({"address": None}) as ray:
        assert ray.get(ray.remote(lambda: os.environ["RAY_USAGE_STATS_ENABLED"]).remote()) == "0"
        assert signal.getsignal(signal.SIGTERM) is handler
        own = [process for process in psutil.Process().children(True) if process not in before]
        sockets = [each for process in own for each in process.net_connections()]
        assert {each.laddr.ip.removeprefix("::ffff:") for each in sockets} == {"127.0.0.1"}
        assert not any("dashboard.py" in " ".join(process.cmdline()) for process in own)
    assert not survivors(own)


def test_an_address_that_nothing_answers_is_refused(train):
    pytest.importorskip("ray")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"ray.address=127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(tx.UsageError, match=f"No Ray answers at {address}"):
            train("impala", "collector=ray", address)


@pytest.mark.slow
def test_local_actors_need_no_ray(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['ray'] = None")
    script = """
        import pytest, torchrl_ext as tx
        tx.train("impala", "frames=512", "collector.workers=1", "eval.episodes=1")
        with pytest.raises(tx.UsageError, match="needs the 'ray' extra"):
            tx.train("impala", "collector=ray")
    """
    variables = os.environ | {"PYTHONPATH": str(tmp_path)}
    command = [sys.executable, "-c", textwrap.dedent(script)]
    subprocess.run(command, env=variables, check=True, timeout=300)
