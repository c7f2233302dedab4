PYTHON ?= python3
BIN := .venv/bin
OUT ?= build/gpu-check
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt $(PIP_FLAGS)
NATIVE := $(shell find csrc -type f)
FORMATTED := $(NATIVE) $(shell find tests/emulator -name '*.cpp' -o -name '*.h' -o -name '*.cuh')

export CRGNN_CUDA_ARCHS ?= native

.PHONY: always demo test lint format check-install bench gpu-check

demo: .venv/crgnn.stamp
	$(BIN)/python examples/demo.py

# SLOW=1 adds the tests that are marked slow.
test: .venv/crgnn.stamp .venv/tools.stamp
	@# Idle threads must sleep, not spin, or the workers slow each other down. OpenBLAS's only spin.
	OMP_WAIT_POLICY=passive OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile \
		--no-loadscope-reorder $(if $(SLOW),,-m "not slow") $(FLAGS)

lint: .venv/crgnn.stamp .venv/tools.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(FORMATTED)

format: .venv/tools.stamp
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	$(BIN)/clang-format -i $(FORMATTED)

check-install: .venv/crgnn.stamp .venv/tools.stamp
	bash tests/check_install.sh $(BIN)/python

bench: .venv/crgnn.stamp .venv/tools.stamp
	$(BIN)/python -m benchmarks.suite $(FLAGS)

# In the Python that is active, not in .venv: it installs and fetches nothing.
gpu-check:
	$(PYTHON) -m benchmarks.gpu_check --output "$(OUT)" $(FLAGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# It changes only when the setting does, which then rebuilds the kernels.
.venv/cuda-archs: always | $(BIN)/pip
	@echo "$(CRGNN_CUDA_ARCHS)" | cmp -s - $@ || echo "$(CRGNN_CUDA_ARCHS)" >$@

.venv/crgnn.stamp: $(NATIVE) CMakeLists.txt setup.py pyproject.toml constraints.txt .venv/cuda-archs
	@echo "Installing crgnn into .venv and compiling its kernels; the first time takes a few minutes."
	$(INSTALL) --editable .
	@touch $@

.venv/tools.stamp: requirements-dev.txt constraints.txt | $(BIN)/pip
	$(INSTALL) --requirement requirements-dev.txt
	@touch $@
