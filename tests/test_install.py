"""The package as pip installs it, on top of the dependencies that are already here."""

import os
import shutil
import site
import sys
import venv
from pathlib import Path

import pytest
from run_tools import PPO, ROOT, run

import torchrl_ext as tx

pytestmark = pytest.mark.slow


def succeeded(*arguments, **options):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    ended = run(*arguments, env=environment, **options)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


def copy_of_source():
    listed = succeeded(
        "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT
    )
    for name in filter(lambda name: (ROOT / name).is_file(), listed.split("\0")):
        Path("source", name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, Path("source", name))
    return Path("source").absolute()


def wheel(source):
    succeeded(sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", source)
    return next(Path("dist").absolute().glob("*.whl"))


def git_url(source):
    git = ("git", "-C", source, "-c", "user.name=a", "-c", "user.email=a@example.org")
    for arguments in (["init"], ["add", "--all"], ["commit", "-m", "All"]):
        succeeded(*git, *arguments)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("requirement", [wheel, git_url])
def test_an_installed_copy_trains_from_any_folder(requirement):
    source, home = copy_of_source(), Path("venv").absolute()
    venv.create(home)
    (packages,) = home.glob("lib/python*/site-packages")
    # A .pth file adds folders without running their own .pth files, so no editable install shows.
    borrowed = [path for path in sys.path if "site-packages" in path] or site.getsitepackages()
    (packages / "dependencies.pth").write_text("\n".join(borrowed))
    offline = ("--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed")
    succeeded(home / "bin/python", "-m", "pip", "install", *offline, requirement(source))
    shutil.rmtree(source)

    def shipped(folder):
        return {f.relative_to(folder) for f in folder.rglob("*") if f.suffix in (".py", ".yaml")}

    installed = packages / "torchrl_ext"
    expected = shipped(ROOT / "torchrl_ext")
    expected |= {
        part / file for part in map(Path, ("sota", "configs")) for file in shipped(ROOT / part)
    }
    assert shipped(installed) == expected
    Path("elsewhere").mkdir()
    where = "import torchrl_ext.sota; print(torchrl_ext.sota.__file__)"
    assert succeeded(home / "bin/python", "-c", where, cwd="elsewhere").startswith(str(installed))
    succeeded(home / "bin/torchrl-ext", "train", *PPO, "preset=mujoco", cwd="elsewhere")
    (folder,) = Path("elsewhere/runs").iterdir()
    assert tx.Result.read(folder).frames == 256
