# make          install into .venv, and run the pipeline
# make test     run the quick tests   make test-slow   run DVC end to end, kills and the simulated GPU
# make lint     run ruff, mypy and import-linter
# make bench    run the benchmarks    make pins        bring constraints*.txt in line with pyproject.toml
#
# PADDLE=cpu|gpu|gpu-2.6.2 picks the PaddlePaddle build. See docs/install.md for the rest.

VENV ?= .venv
PYTHON ?= python3
BIN := $(abspath $(VENV))/bin

# An environment keeps the build that it has until PADDLE or CUDA asks for another.
CHOSEN := $(shell cat "$(VENV)/.paddle" 2>/dev/null)
PADDLE ?= $(or $(word 1,$(CHOSEN)),$(shell nvidia-smi -L 2>/dev/null | grep -q '^GPU' && echo gpu),cpu)
# By the newest card's compute capability: Blackwell (10 and up) needs cu129, which drops Pascal (6).
CARD_CUDA = $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | sort -n | \
	awk '/^[0-9]/ { build = $$1 >= 10 ? "cu129" : $$1 >= 7 ? "cu126" : "cu118" } END { print build }')
CUDA ?= $(or $(if $(filter gpu,$(word 1,$(CHOSEN))),$(word 2,$(CHOSEN))),$(CARD_CUDA),cu126)

PINS := constraints.txt
DEV := dev,onnx,heic,serve,ray
ifeq ($(PADDLE),cpu)
BUILD := cpu
PACKAGE := paddlepaddle
else ifeq ($(PADDLE),gpu)
BUILD := gpu-$(CUDA)
PACKAGE := paddlepaddle-gpu==3.3.1 --extra-index-url https://www.paddlepaddle.org.cn/packages/stable/$(CUDA)/
else ifeq ($(PADDLE),gpu-2.6.2)
BUILD := gpu-2.6.2
PACKAGE := paddlepaddle-gpu
PINS := constraints-paddle2.txt
DEV := dev
else
$(error PADDLE=$(PADDLE) is not a choice. Write PADDLE=cpu, PADDLE=gpu or PADDLE=gpu-2.6.2)
endif

# dvc.yaml's commands call `python`.
export PATH := $(BIN):$(PATH)
export DVC_NO_ANALYTICS := 1
# Or else each of the tests' processes compiles Paddle and DVC again.
unexport PYTHONDONTWRITEBYTECODE
PIP := "$(BIN)/python" -m pip --disable-pip-version-check
# UV=PATH installs with that uv, which is quicker, and does not read pip's settings.
INSTALL := $(if $(UV),"$(UV)" pip install --python "$(BIN)/python",$(PIP) install) --quiet -c $(PINS)
READY := $(VENV)/.ready-$(BUILD)
DEV_READY := $(READY)-dev

# A file's tests share costly fixtures, so they stay in one process.
PARALLEL := -n auto --maxprocesses 8 --dist loadfile --no-loadscope-reorder

.PHONY: repro install install-dev test test-slow lint bench pins

repro: install
	"$(BIN)/dvc" repro

install: $(READY)

install-dev: $(DEV_READY)

test: install-dev
	"$(BIN)/python" -m pytest $(PARALLEL) -m "not slow" $(TEST_ARGS)

test-slow: install-dev
	"$(BIN)/python" -m pytest $(PARALLEL) -m slow $(TEST_ARGS)

lint: install-dev
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports" --no-cache

bench: install-dev
	"$(BIN)/python" -m benchmarks.run $(BENCH_ARGS)

COMPILE := "$(BIN)/uv" pip compile pyproject.toml --quiet --universal --python-version 3.10 \
	--no-annotate --custom-compile-command "make pins" --extra dev
pins: install-dev
	$(COMPILE) --extra cpu --extra onnx --extra heic --extra serve --extra ray -o constraints.txt
	$(COMPILE) --extra gpu -o constraints-paddle2.txt

$(VENV)/bin/pip:
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 10) <= sys.version_info[:2] <= (3, 13))' || { \
		echo "Error: Oarlock needs Python 3.10 to 3.13. Name one, as in: make PYTHON=python3.12"; exit 1; }
	$(PYTHON) -m venv "$(VENV)"

# Paddle's CPU and GPU packages overwrite each other's files, so the old one goes first.
$(READY): pyproject.toml $(PINS) | $(VENV)/bin/pip
	@test -e "$@" || { rm -f "$(VENV)"/.ready-* "$(VENV)/.paddle"; \
		$(PIP) uninstall -qq --yes paddlepaddle paddlepaddle-gpu; }
	$(INSTALL) $(PACKAGE) -e .
	@"$(BIN)/python" -c 'import ctypes, sys; sys.platform == "linux" and ctypes.CDLL("libgomp.so.1")' 2>/dev/null || { \
		echo "Error: PaddlePaddle needs libgomp. Install it (Debian, Ubuntu: sudo apt-get install libgomp1) and run make again."; exit 1; }
	@echo $(PADDLE) $(CUDA) > "$(VENV)/.paddle"
	@touch "$@"

$(DEV_READY): $(READY)
	$(INSTALL) -e ".[$(DEV)]"
	@touch "$@"
