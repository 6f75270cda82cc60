PYTHON ?= python3
TORCH ?= torch==2.13.0
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --no-compile
# Modules are compiled when they are first imported. Without that cache, each start takes three times as long.
unexport PYTHONDONTWRITEBYTECODE

MAKEFLAGS += --jobs=2

.PHONY: install demo test lint pytest browser

install: .venv/.installed

demo: .venv/.installed
	$(BIN)/python main.py -c configs/demo.json

test: lint pytest

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

pytest: .venv/.installed-dev browser
	$(BIN)/pytest --numprocesses=2 --dist=worksteal

# The report's tests drive Chromium.
browser:
	@command -v chromium || command -v google-chrome \
		|| (apt-get update -qq && apt-get install -qq --no-install-recommends chromium) >/dev/null \
		|| echo "Chromium could not be installed, so the tests that need it will be skipped."

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# On Linux, PyPI's torch brings gigabytes of CUDA. Without an NVIDIA GPU, try PyTorch's CPU build first.
.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip show --quiet torch 2>/dev/null || nvidia-smi -L >/dev/null 2>&1 \
		|| $(PIP) --no-deps --retries 1 --index-url https://download.pytorch.org/whl/cpu '$(TORCH)' \
		|| echo "No CPU build of torch is to be had, so the standard one is installed."
	$(PIP) --editable .
	$(BIN)/python -c 'import tacitflow.cli, torch._dynamo, torch.distributed.fsdp'
	touch $@

.venv/.installed-dev: .venv/.installed
	$(PIP) --editable '.[dev]'
	touch $@
