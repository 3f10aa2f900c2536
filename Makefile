PYTHON ?= python3.14
RLGYM_PYTHON ?= python3.12
BIN := .venv/bin
# Python compiles the modules that are used, which are few of those installed.
unexport PYTHONDONTWRITEBYTECODE
PIP := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt
TOOLS := tensorboard,mlflow,notebook,offline,ray,redis,llm,weave
DEV := .[dev,mujoco,atari,dm-control,envpool,mpe,hanabi,$(TOOLS)]
IN_PARALLEL := --numprocesses=2 --dist=worksteal
TORCH ?= 2.14.1

.PHONY: train test test-slow test-docs test-install test-no-compiler test-torch test-rlgym test-atropos lint format

train: .venv/.installed
	$(BIN)/torchrl-ext train ppo $(ARGS)

test: lint
	$(BIN)/pytest $(IN_PARALLEL) $(ARGS)

# Compiles every recipe and trains real tasks.
test-slow: .venv/.installed-dev .venv/.installed-box2d
	$(BIN)/pytest $(IN_PARALLEL) -m slow --ignore=tests/docs --ignore=tests/test_install.py $(ARGS)

# Runs the commands of the README and docs/, with shorter budgets.
test-docs: .venv/.installed-dev
	$(BIN)/pytest -m slow tests/docs $(ARGS)

# Installs the wheel, the git URL and each extra in new environments.
test-install: .venv/.installed-dev
	$(BIN)/pytest -m slow tests/test_install.py $(ARGS)

# Torch looks for its compiler under this name alone.
test-no-compiler: .venv/.installed-dev
	CXX=no-such-compiler $(BIN)/pytest $(IN_PARALLEL) $(ARGS)

# The tests on another version of torch, as in `make test-torch TORCH=2.14.1`.
test-torch: .venv-torch/.installed-$(TORCH)
	.venv-torch/bin/pytest $(IN_PARALLEL) $(ARGS)

# RLGym needs Python 3.12 and NumPy below 2, so it has an environment of its own.
test-rlgym: .venv-rlgym/.installed
	.venv-rlgym/bin/python -m pytest tests/rlgym $(ARGS)

# The hub against Atropos's own server and BaseEnv.
test-atropos: .venv/.installed-dev .venv-atropos/.installed
	$(BIN)/pytest -m slow tests/hub/test_atropos.py $(ARGS)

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
	$(PIP) --editable "$(DEV)"
	$(PIP) --no-deps dm_control
	touch $@

# Box2D takes a minute or two to build, so `make test` does without it.
%/.installed-box2d: constraints.txt
	$*/bin/python -m pip install --quiet --constraint $< setuptools swig
	PATH="$(CURDIR)/$*/bin:$$PATH" $*/bin/python -m pip install --quiet --constraint $< \
		--no-build-isolation box2d-py
	touch $@

.venv-torch/.installed-%: pyproject.toml constraints.txt
	test -x .venv-torch/bin/python || $(PYTHON) -m venv .venv-torch
	rm -f .venv-torch/.installed-*
	sed 's/^torch==.*/torch==$*/' constraints.txt > .venv-torch/constraints.txt
	.venv-torch/bin/python -m pip install --quiet --no-compile \
		--constraint .venv-torch/constraints.txt --editable "$(DEV)"
	.venv-torch/bin/python -m pip install --quiet --constraint constraints.txt --no-deps dm_control
	touch $@

.venv-rlgym/.installed: pyproject.toml constraints.txt
	test -x .venv-rlgym/bin/python || $(RLGYM_PYTHON) -m venv .venv-rlgym
	grep -Ev '^(numpy|pandas)==' constraints.txt > .venv-rlgym/constraints.txt
	.venv-rlgym/bin/python -m pip install --quiet --constraint .venv-rlgym/constraints.txt \
		--editable ".[rlgym]" pytest
	touch $@

include benchmarks/targets.mk
