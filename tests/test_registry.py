import subprocess
import sys

import pytest
from env_tools import play
from probes import Const

import torchrl_ext as tx
from torchrl_ext import registry
from torchrl_ext.cli import main
from torchrl_ext.envs import make_env

MODULE = """
import gymnasium
import torchrl_ext as tx
from probes import Const

@tx.register_env("decorated")
def make(length=3):
    return Const(length=length)

gymnasium.register("Lab-v0", make, max_episode_steps=2)
gymnasium.register("lab/Rig-v1", make, kwargs={"length": 4})
gymnasium.register("Unversioned", make)
"""


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """A user's module in the working directory, and an installed package that points to it."""
    (tmp_path / "lab_envs.py").write_text(MODULE)
    package = tmp_path / "site" / "lab-1.dist-info"
    package.mkdir(parents=True)
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: lab\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[torchrl_ext.envs]\ninstalled = lab_envs:make\n")
    monkeypatch.syspath_prepend(package.parent)
    monkeypatch.setattr(registry.envs, "_registered", {})
    yield
    sys.modules.pop("lab_envs", None)


def length_of(env):
    return next(t for t, (_, after) in enumerate(play(env, 9), 1) if after["done",].item())


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
@pytest.mark.parametrize(
    ("env_id", "length"),
    [
        ("lab_envs:make", 3),
        ("installed", 3),
        ("lab_envs:Lab-v0", 2),
        ("lab_envs:lab/Rig-v1", 4),
        ("lab_envs:Unversioned", 3),
    ],
)
def test_ways_to_name_an_env(lab, env_id, length):
    assert length_of(make_env(env_id)) == length
    assert length_of(make_env(env_id, kwargs={"length": 1})) == 1


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
def test_imports_bring_a_decorated_env_to_training(lab, train):
    sizes = ("frames=16", "rollout_steps=2", "batch_size=16", "epochs=1")
    assert train("ppo", "imports=[lab_envs]", "env.id=decorated", *sizes).eval_return == 3


SHARED = Const()


@pytest.mark.parametrize(
    ("env_id", "changes", "message"),
    [
        ("Cartpole-v1", {}, "Did you mean 'CartPole-v1'"),
        ("balance", {}, "env=vmas"),
        ("nowhere:make", {}, "No module 'nowhere'"),
        ("probes:Konst", {}, "Did you mean 'Const'"),
        ("my/envs.py:make", {}, "not a module name"),
        ("probes:Const", {"kwargs": {"lenght": 2}}, "Did you mean 'length'"),
        ("Pendulum-v1", {"kwargs": {"gravity": 2}}, "Unknown argument in env.kwargs"),
        ("probes:np", {}, "must be a function or class"),
        ("probes:action_space", {"kwargs": {"continuous": True}}, "made a gymnasium.*Box"),
        ("builtins:dict", {}, "made a builtins.dict"),
        ("CartPole-v1", {"n_envs": 2}, "Did you mean 'num_envs'"),
        ("shared", {"num_envs": 2}, "a new env at each call"),
        ("CartPole-v1", {"suite": "gim"}, "Did you mean 'gym'"),
    ],
)
def test_mistakes_are_named(env_id, changes, message):
    tx.register_env("shared")(lambda: SHARED)
    with pytest.raises(tx.UsageError, match=message):
        make_env(env_id, **changes)


def test_a_failure_inside_the_user_s_module_keeps_its_error(tmp_path):
    (tmp_path / "broken_lab.py").write_text("import absent_dependency")
    with pytest.raises(ModuleNotFoundError, match="absent_dependency"):
        make_env("broken_lab:make")


def test_the_decorator_needs_a_name():
    with pytest.raises(tx.UsageError, match="Give the env a name"):
        tx.register_env(Const)


def test_listing_shows_everything_without_importing_torch(lab):
    code = (
        "import sys; from torchrl_ext.cli import main; main(['list', '--imports', 'lab_envs']);"
        "main(['list', 'gym']); assert 'torch' not in sys.modules"
    )
    shown = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    words = set(shown.stdout.replace(",", " ").split())
    assert {"ppo", "sac", "mappo", "vmas", "gru", "decorated", "Lab-v0", "CartPole-v1"} <= words
    assert "base" not in words


def test_listing_a_suite(capsys):
    main(["list", "vmas"])
    assert "balance" in capsys.readouterr().out.split()
    with pytest.raises(SystemExit):
        main(["list", "vams"])
    assert "Did you mean 'vmas'" in capsys.readouterr().err


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are lazy from 3.14 on")
def test_an_annotation_may_name_what_only_a_type_checker_imports():
    def annotated(length: Unimported = 2):  # noqa: F821
        return Const(length=length)

    tx.register_env("annotated")(annotated)
    assert play(make_env("annotated", kwargs={"length": 1}), 1)[0][1]["done",].all()
    with pytest.raises(tx.UsageError, match=r"'Unimported' is not defined.*quotes"):
        make_env("annotated", workers=1)
