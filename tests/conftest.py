import os

# Set before any client is imported, and inherited by every process that a test starts.
os.environ.update(
    WANDB_MODE="offline",
    WANDB_ERROR_REPORTING="false",
    WANDB_SILENT="true",
    WANDB_DISABLE_WEAVE="true",
    WEAVE_DISABLED="true",
    MLFLOW_DISABLE_TELEMETRY="true",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_UPDATE_DOWNLOAD_COUNTS="0",
    DO_NOT_TRACK="true",
    OMP_NUM_THREADS="1",
    PYTHONPATH=os.pathsep.join([os.path.dirname(__file__), os.environ.get("PYTHONPATH", "")]),  # noqa: PTH120
)

import pytest
import torch

import torchrl_ext as tx


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def train():
    """`tx.train` on the CPU, quietly, with one short evaluation and one checkpoint at the end."""

    def run(recipe, *overrides, **options):
        quick = ("device=cpu", "progress=false", "eval.every=0", "eval.episodes=2")
        return tx.train(recipe, *quick, "checkpoint.every=0", *overrides, **options)

    return run


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")
