"""The package as pip installs it, in new environments. `make test-install` runs these.

Pip chooses every version but torch's, as it would for a user, so they need a package index.
"""

import os
import shutil
import sys
import tomllib
import venv
from importlib.metadata import version
from pathlib import Path

import pytest
from run_tools import PPO, ROOT, run, serving_redis

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
EXTRAS = PROJECT["project"]["optional-dependencies"]
PRELUDE = f"""
import torchrl_ext as tx
from pathlib import Path
SMALL = {(*PPO, "frames=64")}
def train(*overrides):
    result = tx.train(*SMALL, *overrides)
    assert result.frames == 64
    return result
"""
FEATURES = {
    "mujoco": "train('env.id=Hopper-v5')",
    "box2d": "train('env.id=LunarLander-v3')",
    "atari": "train('env=atari')",
    "dm-control": "train('env=dm_control')",
    "envpool": "train('env=envpool')",
    "mpe": "train('env=pettingzoo')",
    "hanabi": "tx.train('r2d2', 'preset=hanabi', 'frames=512', 'collector=fast', 'eval.every=0')",
    "rlgym": "train('env=rlgym')",
    "tensorboard": "assert any(train('logger=tensorboard').dir.glob('tensorboard/events.*'))",
    "mlflow": (
        "train('logger=mlflow')\n"
        "import mlflow\n"
        "mlflow.set_tracking_uri('sqlite:///mlflow.db')\n"
        "assert 'metrics.eval_return' in mlflow.search_runs(experiment_names=['torchrl-ext'])"
    ),
    "notebook": (
        "from jupyter_client.manager import run_kernel\n"
        "shown, cell = [], f'import torchrl_ext as tx; tx.train(*{SMALL}, \"progress=true\")'\n"
        "with run_kernel() as kernel:\n"
        "    reply = kernel.execute_interactive(cell, output_hook=shown.append)\n"
        "assert reply['content']['status'] == 'ok' and 'jupyter.widget-view' in str(shown)"
    ),
    "offline": (
        "for kind in ('hdf5', 'parquet'):\n"
        "    tx.record('random', 'env.id=CartPole-v1', episodes=2, out=kind, data_format=kind)\n"
        "    assert tx.train('bc', f'dataset={kind}', 'frames=2').eval_return > 0"
    ),
    "llm": (
        f"import sys; sys.path.append({str(ROOT / 'tests')!r})\n"
        "import llm_tools, torchrl_ext.llm.hub.server, torchrl_ext.llm.worker\n"
        "run = tx.train('grpo', *llm_tools.tiny_run(), 'frames=32', 'model.lora.rank=2')\n"
        "assert isinstance(tx.load(run.dir).act('a0123'), str)"
    ),
    "weave": (  # That test has a stand-in for the service.
        "import pytest\n"
        f"assert not pytest.main([{str(ROOT / 'tests/llm/test_traces.py')!r}, '-k', 'reach'])"
    ),
    "ray": "train('collector=ray', 'collector.workers=1')",
    "redis": (
        "import sys\n"
        "once = dict(trials=1, seeds=1, fresh_seeds=1, jobs=1)\n"
        "assert tx.tune(*SMALL, 'out=study', storage=sys.argv[1], **once).score > 0"
    ),
}

FIRST = {
    "box2d": (("setuptools", "swig"), ("--no-build-isolation", "box2d-py")),
    "dm-control": (("--no-deps", "dm_control"),),
}


def succeeded(*arguments, **options):
    unset = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    ended = run(*arguments, env=environment, timeout=3600, **options)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


def pip(home, *arguments):
    activated = ("env", f"PATH={home / 'bin'}{os.pathsep}{os.environ['PATH']}")
    return succeeded(*activated, "python", "-m", "pip", *arguments)


def install(home, requirement):
    pip(home, "install", "--no-compile", requirement, f"torch=={version('torch').split('+')[0]}")


def packages_of(home):
    return next(home.glob("lib/python*/site-packages"))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository of the working tree as it is now."""
    folder = tmp_path_factory.mktemp("source")
    listed = succeeded("git", "ls-files", "-z", "-c", "-o", "--exclude-standard", cwd=ROOT)
    for name in filter(lambda name: (ROOT / name).is_file(), listed.split("\0")):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    git = ("git", "-C", folder, "-c", "user.name=a", "-c", "user.email=a@example.org")
    for arguments in (["init"], ["add", "--all"], ["commit", "-m", "All"]):
        succeeded(*git, *arguments)
    return folder


@pytest.fixture(scope="module")
def wheel(source):
    succeeded(sys.executable, "-m", "build", "--no-isolation", source)
    return next(source.glob("dist/*.whl"))


@pytest.fixture(scope="module")
def dependencies(wheel, tmp_path_factory):
    """What the wheel brings to an empty environment, which takes minutes, without the wheel."""
    home = tmp_path_factory.mktemp("dependencies")
    venv.create(home, with_pip=True)
    install(home, wheel)
    pip(home, "uninstall", "--yes", "torchrl-ext")
    yield packages_of(home)
    shutil.rmtree(home)


@pytest.fixture
def home(dependencies, tmp_path):
    """A new environment that sees those dependencies and nothing else."""
    venv.create(home := tmp_path / "venv")
    link = f"import site; site.addsitedir({str(dependencies)!r})"
    (packages_of(home) / "dependencies.pth").write_text(link)
    yield home
    shutil.rmtree(home)


def shipped(folder):
    return {f.relative_to(folder) for f in folder.rglob("*") if f.suffix in (".py", ".yaml")}


def test_every_package_is_listed():
    found = {".".join(f.parent.relative_to(ROOT).parts) for f in ROOT.glob("torchrl_ext/**/*.py")}
    assert found <= set(PROJECT["tool"]["setuptools"]["packages"])


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_with_no_extra_it_trains_loads_and_reports(home, source, wheel, origin):
    install(home, wheel if origin == "wheel" else f"git+{source.as_uri()}")
    moved = {Path(part, file) for part in ("sota", "configs") for file in shipped(source / part)}
    assert shipped(packages_of(home) / "torchrl_ext") == shipped(source / "torchrl_ext") | moved
    succeeded(home / "bin/torchrl-ext", "train", "ppo", "frames=10000", "out=run")
    uses = (
        "assert tx.Result.read('run').eval_return > 100\n"  # Random actions last about 22 steps.
        "assert tx.load('run').act([0, 0, 0, 0]) in (0, 1)\n"
        "assert tx.report('run').path.exists()\n"
    )
    if origin == "wheel":
        uses += "assert tx.video('run').exists() and tx.export('run').exists()\n"
        uses += "train('env=vmas')\ntrain('env=pettingzoo', 'env.id=classic/tictactoe-v3')"
    succeeded(home / "bin/python", "-c", PRELUDE + uses)


@pytest.mark.slow
@pytest.mark.parametrize("extra", sorted(EXTRAS.keys() - {"dev"}))
def test_an_extra_installs_alone_and_runs_its_feature(home, wheel, extra):
    if extra == "rlgym" and sys.version_info >= (3, 13):
        pytest.skip("`make test-rlgym` installs it on Python 3.12")
    for arguments in FIRST.get(extra, ()):
        pip(home, "install", *arguments)
    install(home, f"{wheel}[{extra}]")
    if "pytest" in FEATURES[extra]:
        install(home, "pytest")
    command = (home / "bin/python", "-c", PRELUDE + FEATURES[extra])
    if extra == "redis":
        with serving_redis() as url:
            succeeded(*command, url)
    else:
        succeeded(*command)
