.PHONY: benchmark benchmark-actors benchmark-memory benchmark-time-to-score scores

# Speed beside Stable-Baselines3, SBX, BenchMARL and TorchRL's example scripts.
benchmark: .venv/.installed-dev .venv-peers/.installed .venv-benchmarl/.installed .venv-d3rlpy/.installed
	$(BIN)/python benchmarks/speed.py $(ARGS)

# Wall time until MAPPO reaches a return on VMAS balance, beside TorchRL's example script.
benchmark-time-to-score: .venv/.installed-dev .venv-peers/.installed
	$(BIN)/python benchmarks/time_to_score.py $(ARGS)

benchmark-memory: .venv/.installed-dev
	$(BIN)/python benchmarks/memory.py $(ARGS)

scores: .venv/.installed-dev
	$(BIN)/python benchmarks/scores.py $(ARGS)

.venv-peers/.installed: benchmarks/peers.txt constraints.txt
	test -x .venv-peers/bin/python || $(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet --no-compile --constraint constraints.txt --requirement $<
	touch $@

# BenchMARL needs an older TorchRL. It also asks for torchvision and av, but only for videos.
.venv-benchmarl/.installed: benchmarks/benchmarl.txt
	test -x .venv-benchmarl/bin/python || $(PYTHON) -m venv .venv-benchmarl
	.venv-benchmarl/bin/python -m pip install --quiet --no-compile --requirement $<
	.venv-benchmarl/bin/python -m pip install --quiet --no-deps benchmarl==1.5.2
	touch $@

.venv-d3rlpy/.installed: benchmarks/d3rlpy.txt
	test -x .venv-d3rlpy/bin/python || $(PYTHON) -m venv .venv-d3rlpy
	.venv-d3rlpy/bin/python -m pip install --quiet --no-compile --requirement $<
	touch $@

# Actors and learners: ARGS is rllib, scaling or intake.
benchmark-actors: .venv/.installed-dev .venv-rllib/.installed
	$(BIN)/python benchmarks/actors.py $(ARGS)

.venv-rllib/.installed: benchmarks/rllib.txt
	test -x .venv-rllib/bin/python || $(PYTHON) -m venv .venv-rllib
	.venv-rllib/bin/python -m pip install --quiet --no-compile --requirement $<
	touch $@
