.PHONY: benchmark benchmark-memory scores

# Speed beside Stable-Baselines3, SBX and TorchRL's example scripts.
benchmark: .venv/.installed-dev .venv-peers/.installed
	$(BIN)/python benchmarks/speed.py $(ARGS)

benchmark-memory: .venv/.installed-dev
	$(BIN)/python benchmarks/memory.py $(ARGS)

scores: .venv/.installed-dev
	$(BIN)/python benchmarks/scores.py $(ARGS)

.venv-peers/.installed: benchmarks/peers.txt constraints.txt
	test -x .venv-peers/bin/python || $(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet --constraint constraints.txt --requirement $<
	touch $@
