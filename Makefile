PYTHON ?= python3
# The CPU build to install: the release that the whole suite runs on, where that has a wheel.
TORCH ?= 'torch==2.13.0; python_version < "3.15"' 'torch; python_version >= "3.15"'
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --no-compile
# On two cores, a third worker fills the time that tests spend waiting.
PYTEST := $(BIN)/pytest --numprocesses=3 --dist=worksteal
# Modules are compiled when they are first imported. Without that cache, each start takes three times as long.
unexport PYTHONDONTWRITEBYTECODE

MAKEFLAGS += --jobs=2

OLDEST_PYTHON := $(shell sed -n 's/^requires-python = ">=\(.*\)"/\1/p' pyproject.toml)
supported = $(shell $(1) -c 'import sys; sys.exit(sys.version_info < tuple(map(int, "$(OLDEST_PYTHON)".split("."))))' \
	2>/dev/null && echo yes)

# A .venv whose Python is too old, or gone, is made anew.
ifeq ($(call supported,$(BIN)/python),)
ifeq ($(call supported,$(PYTHON)),)
$(error tacitflow needs Python $(OLDEST_PYTHON) or newer, but $(PYTHON) is $(or $(filter 2.% 3.%,$(shell $(PYTHON) --version 2>&1 || true)),missing), so name another, as in 'make PYTHON=python$(OLDEST_PYTHON)')
endif
.PHONY: $(BIN)/pip
endif

.PHONY: install demo test check lint pytest quick-pytest browser oldest newest cluster readers aarch64 clang wheel test-wheel wine

install: .venv/.installed

demo: .venv/.installed
	$(BIN)/python main.py -c configs/demo.json

# The two short passes need only an empty .venv, so they use the second core while pip fills it.
test: lint pytest oldest newest

check: lint quick-pytest

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

pytest: .venv/.installed-dev browser
	$(PYTEST)

# These tests seldom wait, so a third worker would only import torch once more.
quick-pytest: .venv/.installed-dev
	$(PYTEST) --numprocesses=2 -m "not slow"

# `test` leaves `cluster` out, since that downloads 3 GB.
oldest newest cluster: | $(BIN)/pip
	@$(BIN)/python .ci/versions.py $@

# Our files in VTK, OpenPIV and pivpy, which are too large to install for every run.
readers: .venv/.installed-dev
	$(PIP) --editable '.[readers]'
	MPLBACKEND=agg $(BIN)/pytest tests/inference/predict/test_readers.py

# The kernels' tests with other compilers. docs/performance.md names the packages that they need.
aarch64: .venv/.installed-dev
	TESTS_AARCH64=1 $(BIN)/pytest tests/ops/test_cpu_kernels.py -k aarch64

clang: .venv/.installed-dev
	CC=clang $(BIN)/pytest tests/ops/test_cpu_kernels.py

# A wheel with prebuilt kernels, in dist/, and the tests that are too slow for every run.
wheel: .venv/.installed-wheel
	$(BIN)/python scripts/build_wheel.py

test-wheel: .venv/.installed-dev .venv/.installed-wheel
	TESTS_WHEEL=1 $(BIN)/pytest tests/ops/test_prebuilt.py

wine: .venv/.installed-wheel
	$(PIP) uv
	tests/ops/wine.sh $(BIN)/python

# The report's tests drive Chromium.
browser:
	@command -v chromium || command -v google-chrome \
		|| (apt-get update -qq && apt-get install -qq --no-install-recommends chromium) >/dev/null \
		|| echo "Chromium could not be installed, so the tests that need it will be skipped."

$(BIN)/pip:
	$(PYTHON) -m venv --clear .venv

# On Linux, PyPI's torch brings gigabytes of CUDA. Without an NVIDIA GPU, try PyTorch's CPU build first.
.venv/.installed: pyproject.toml $(BIN)/pip
	$(BIN)/python -m pip show --quiet torch 2>/dev/null || nvidia-smi -L >/dev/null 2>&1 \
		|| $(PIP) --no-deps --retries 1 --index-url https://download.pytorch.org/whl/cpu $(TORCH) \
		|| echo "No CPU build of torch is to be had, so the standard one is installed."
	$(PIP) --editable .
	$(BIN)/python -c 'import tacitflow.cli, torch._dynamo, torch.distributed.fsdp'
	touch $@

.venv/.installed-dev: .venv/.installed
	$(PIP) --editable '.[dev]'
	touch $@

.venv/.installed-wheel: .venv/.installed
	$(PIP) hatchling ziglang
	touch $@
