PYTHON ?= python3
BIN := .venv/bin
# Python compiles the modules that are used, which are few of those installed.
unexport PYTHONDONTWRITEBYTECODE
PIP := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt
TOOLS := tensorboard,mlflow,notebook,offline,ray,redis

.PHONY: train test test-slow test-rlgym lint format

train: .venv/.installed
	$(BIN)/torchrl-ext train ppo $(ARGS)

test: lint
	$(BIN)/pytest --numprocesses=2 --dist=worksteal $(ARGS)

# Compiles every recipe, trains real tasks and installs the wheel.
test-slow: .venv/.installed-dev
	$(BIN)/pytest --numprocesses=2 --dist=worksteal -m slow $(ARGS)

# RLGym pins NumPy below 2, so it has an environment of its own.
test-rlgym: .venv-rlgym/.installed
	.venv-rlgym/bin/python -m pytest tests/rlgym $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: .venv/.installed-dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

.venv/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) --editable .
	touch $@

.venv/.installed-dev: .venv/.installed
	$(PIP) --editable ".[dev,mujoco,box2d,atari,dm-control,envpool,mpe,hanabi,$(TOOLS)]"
	touch $@

.venv-rlgym/.installed: pyproject.toml constraints.txt
	test -x .venv-rlgym/bin/python || $(PYTHON) -m venv .venv-rlgym
	grep -Ev '^(numpy|pandas)==' constraints.txt > .venv-rlgym/constraints.txt
	.venv-rlgym/bin/python -m pip install --quiet --constraint .venv-rlgym/constraints.txt \
		--editable ".[rlgym]" pytest
	touch $@

include benchmarks/targets.mk
