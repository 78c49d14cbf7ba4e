# Each target builds .venv first if it is missing or out of date.
# CUDA=1 takes the CUDA build where no GPU is visible, as on a login node. TPU=1 takes the TPU build.

PYTHON ?= python$(shell cat .python-version)
CUDA ?= $(shell nvidia-smi -L 2>/dev/null | grep -q '^GPU' && echo 1)
BUILD := $(if $(filter 1,$(TPU)),tpu,$(if $(filter 1,$(CUDA)),cuda12,cpu))
VENV ?= .venv
BIN := $(VENV)/bin
COMMA := ,
EXTRAS := dev$(if $(filter-out cpu,$(BUILD)),$(COMMA)$(BUILD))

.PHONY: install demo serve test test-browser lint docs parity benchmark

install: $(VENV)/installed-$(BUILD)

$(VENV)/installed-%: pyproject.toml requirements.txt .python-version
	@$(PYTHON) -V || { echo "fbp-jax needs Python $$(cat .python-version). Name it with PYTHON=..."; exit 1; }
	@test ! -x $(BIN)/python || test "$$($(BIN)/python -V | cut -d. -f1,2)" = "$$($(PYTHON) -V | cut -d. -f1,2)" || \
		{ echo "$(VENV) has another version of Python. Delete it, and run make again."; exit 1; }
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint requirements.txt --editable ".[$(EXTRAS)]"
	touch $@

demo: install
	$(BIN)/fbp train --config demo --workdir runs/demo
	$(BIN)/fbp report runs/demo

serve: install
	$(BIN)/fbp serve

test: install
	$(BIN)/pytest -q -n 2 --dist loadfile -m "not browser"

# Needs Chromium or Chrome on the PATH.
test-browser: install
	$(BIN)/pytest -q tests/test_serve_browser.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/python tests/key_table.py

# PyTorch gets an environment of its own, so that it never becomes a dependency by accident.
.venv-torch/ready: benchmarks/requirements.txt pyproject.toml
	$(MAKE) install VENV=.venv-torch
	.venv-torch/bin/pip install --quiet --requirement benchmarks/requirements.txt
	touch $@

parity: .venv-torch/ready
	.venv-torch/bin/python -m tests.parity.check --store

benchmark: .venv-torch/ready
	.venv-torch/bin/python -m benchmarks
