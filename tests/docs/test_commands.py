"""Each page's commands, in order, in a real shell in an empty folder. `make test-docs` runs these.

sitecustomize.py cuts each run to a few updates, and forking.py spares each its imports.
"""

import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from doc_pages import PAGES, ROOT, save_files, steps_of
from run_tools import free_port, serving_redis, wait_for

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
NOT_RUN = {
    r"^make ": "builds environments, and runs these tests or a benchmark",
    r"python benchmarks/": "measures for minutes",
    r"submitit_slurm": "needs a Slurm cluster",
    r"^ray start|ray\.address=10\.": "needs other hosts",
    r"env=rlgym": "needs RLGym's own environment, where `make test-rlgym` trains it",
}


def reason_not_to_run(code):
    return next((why for pattern, why in NOT_RUN.items() if re.search(pattern, code)), None)


def runnable(page):
    return [(language, code) for language, code in steps_of(page) if not reason_not_to_run(code)]


@contextlib.contextmanager
def process_group(*arguments, **options):
    with subprocess.Popen(arguments, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)


@pytest.fixture(scope="module")
def environment():
    """Variables under which `python` and `torchrl-ext` start at once, and train briefly."""
    from llm_tools import tiny_model

    variables = os.environ | {"PYTHONPATH": f"{HERE}:{os.environ['PYTHONPATH']}"}
    variables |= {"TINY_MODEL": str(tiny_model()), "HF_HUB_OFFLINE": "1"}
    with tempfile.TemporaryDirectory() as folder:  # A socket's path must be short.
        forking = [str(HERE / "forking.py"), str(address := Path(folder, "socket"))]
        scripts = {"python": [], "torchrl-ext": [str(Path(sys.executable).parent / "torchrl-ext")]}
        for name, script in scripts.items():
            command = shlex.join([sys.executable, "-I", "-S", *forking, *script])
            Path(folder, name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            Path(folder, name).chmod(0o755)
        with process_group(sys.executable, *forking, env=variables) as server:
            wait_for(address.exists, server)
            yield variables | {"PATH": f"{folder}:{os.environ['PATH']}"}


def on_own_port(code, port):
    """Whatever listens on the usual ones is not ours. A page has at most one server."""
    code = re.sub(r"(?<=127\.0\.0\.1:)(1337|8\d{3})\b", port, code)
    code = re.sub(r"(torchrl-ext (?:hub|serve))( --port \d+)?(?=.*&$)", rf"\1 --port {port}", code)
    return code.replace("torchrl-ext worker", f"torchrl-ext worker --hub http://127.0.0.1:{port}")


def script_of(page):
    lines, port = ["set -ex"], str(free_port())
    for number, (language, written) in enumerate(runnable(page)):
        code = re.sub(r"(?<=\btrials[ =])\d+", "2", on_own_port(written, port))
        if language == "python":
            Path(f"block_{number}.py").write_text(code, encoding="utf-8")
        lines.append(f"python block_{number}.py" if language == "python" else code)
    return "\n".join(lines)


@pytest.mark.parametrize("page", list(filter(runnable, PAGES)))
def test_a_page_runs(page, environment):
    shutil.copytree(HERE / "lab", ".", dirs_exist_ok=True)
    for folder in ("sota", "benchmarks"):
        Path(folder).symlink_to(ROOT / folder)
    save_files("docs/own-env.md")  # Other pages use its env.
    save_files(page)
    with contextlib.ExitStack() as cleanup:
        if (redis := "redis://127.0.0.1:6379") in (script := script_of(page)):
            script = script.replace(redis, cleanup.enter_context(serving_redis()))
        shell = cleanup.enter_context(process_group("bash", "-c", script, env=environment))
        assert shell.wait(3600) == 0
