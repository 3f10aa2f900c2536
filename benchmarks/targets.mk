.PHONY: benchmark benchmark-actors benchmark-memory benchmark-time-to-score scores
.PHONY: benchmark-growth benchmark-grpo benchmark-wide scores-beside-sb3
BOX2D := .venv/.installed-box2d .venv-peers/.installed-box2d
PEERS := .venv/.installed-dev $(patsubst %,.venv-%/.installed,peers benchmarl d3rlpy rllib)

# Speed beside Stable-Baselines3, SBX, BenchMARL, d3rlpy, RLlib and TorchRL's example scripts.
benchmark: $(PEERS)
	$(BIN)/python benchmarks/speed.py $(ARGS)

# Every script on a small and a large task that nobody tuned for.
benchmark-wide: $(PEERS) $(BOX2D) .venv-rllib/.installed-box2d
	$(BIN)/python benchmarks/wide.py $(ARGS)

# Time and memory at ten times the frames, copies, agents and buffer size.
benchmark-growth: .venv/.installed-dev
	$(BIN)/python benchmarks/growth.py $(ARGS)

# Wall time to a score, with each side on its own tuned settings.
benchmark-time-to-score: .venv/.installed-dev .venv-peers/.installed $(BOX2D)
	$(BIN)/python benchmarks/time_to_score.py $(ARGS)

benchmark-memory: .venv/.installed-dev
	$(BIN)/python benchmarks/memory.py $(ARGS)

scores: .venv/.installed-dev .venv/.installed-box2d
	$(BIN)/python benchmarks/scores.py $(ARGS)

scores-beside-sb3: .venv/.installed-dev .venv-peers/.installed
	$(BIN)/python benchmarks/beside_sb3.py $(ARGS)

.venv-peers/.installed: benchmarks/peers.txt constraints.txt
	test -x .venv-peers/bin/python || $(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet --constraint constraints.txt --requirement $<
	touch $@

# BenchMARL needs an older TorchRL. It also asks for torchvision and av, but only for videos.
.venv-benchmarl/.installed: benchmarks/benchmarl.txt
	test -x .venv-benchmarl/bin/python || $(PYTHON) -m venv .venv-benchmarl
	.venv-benchmarl/bin/python -m pip install --quiet --requirement $<
	.venv-benchmarl/bin/python -m pip install --quiet --no-deps benchmarl==1.5.2
	touch $@

.venv-d3rlpy/.installed: benchmarks/d3rlpy.txt
	test -x .venv-d3rlpy/bin/python || $(PYTHON) -m venv .venv-d3rlpy
	.venv-d3rlpy/bin/python -m pip install --quiet --requirement $<
	touch $@

# Actors and learners: ARGS is scaling or intake.
benchmark-actors: .venv/.installed-dev
	$(BIN)/python benchmarks/actors.py $(ARGS)

.venv-rllib/.installed: benchmarks/rllib.txt
	test -x .venv-rllib/bin/python || $(PYTHON) -m venv .venv-rllib
	.venv-rllib/bin/python -m pip install --quiet --requirement $<
	touch $@

# A GRPO step beside TRL's GRPOTrainer. It downloads a model.
benchmark-grpo: .venv/.installed-dev .venv-trl/.installed
	$(BIN)/python benchmarks/grpo.py $(ARGS)

.venv-trl/.installed: benchmarks/trl.txt
	test -x .venv-trl/bin/python || $(PYTHON) -m venv .venv-trl
	.venv-trl/bin/python -m pip install --quiet --requirement $<
	touch $@

# The rollout hub beside Atropos's server.
.PHONY: benchmark-hub
benchmark-hub: .venv/.installed-dev .venv-atropos/.installed
	$(BIN)/python benchmarks/hub.py $(ARGS)

.venv-atropos/.installed: benchmarks/atropos.txt
	test -x .venv-atropos/bin/python || $(PYTHON) -m venv .venv-atropos
	.venv-atropos/bin/python -m pip install --quiet --requirement $<
	touch $@
