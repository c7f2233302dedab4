PYTHON ?= python3
BIN := .venv/bin
OUT ?= build/gpu-check
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt $(PIP_FLAGS)
NATIVE := $(shell find csrc -type f)
FORMATTED := $(NATIVE) $(shell find tests/emulator -name '*.cpp' -o -name '*.h' -o -name '*.cuh')
CRGNN := .venv/dependencies.stamp .venv/kernels.stamp
DEPENDENCIES := import tomllib; \
	print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")

# Idle threads must sleep, not spin, or the workers slow each other down. OpenBLAS's only spin.
TESTING := OMP_WAIT_POLICY=passive OPENBLAS_NUM_THREADS=1 PYTHONPATH="$(CURDIR)/tests/startup"
PYTEST_FLAGS = --numprocesses 2 --dist worksteal $(if $(SLOW),,-m "not slow")
# The tests' text model lies beside its stamp, so that neither outlives the other.
HUB := HF_HUB_CACHE="$(CURDIR)/.venv/hub"
TOOLCHAINS := check-nvcc check-clang check-aarch64

export CRGNN_CUDA_ARCHS ?= native

.PHONY: always demo test lint format docs check-install check-minimums $(TOOLCHAINS) wheel bench gpu-check

demo: $(CRGNN)
	$(BIN)/python examples/demo.py

# SLOW=1 adds the tests that are marked slow.
test: $(CRGNN) .venv/tools.stamp
	@$(MAKE) --silent .venv/text-model.stamp || echo "No text model, so its tests are skipped."
	$(TESTING) $(HUB) HF_HUB_OFFLINE=1 $(BIN)/pytest $(PYTEST_FLAGS) $(FLAGS)

lint: $(CRGNN) .venv/tools.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(FORMATTED)

format: .venv/tools.stamp
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	$(BIN)/clang-format -i $(FORMATTED)

# The manual, into build/docs. A broken link or a malformed docstring fails it.
docs: .venv/tools.stamp
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/mkdocs build --strict

check-install: $(CRGNN) .venv/tools.stamp
	bash tests/check_install.sh $(BIN)/python

check-minimums: $(CRGNN) .venv/tools.stamp
	$(TESTING) bash tests/hosts/minimums.sh $(BIN)/python $(PYTEST_FLAGS) $(FLAGS)

$(TOOLCHAINS): check-%: .venv/tools.stamp
	$(TESTING) bash tests/hosts/$*.sh $(BIN)/python

wheel: .venv/tools.stamp
	bash tests/hosts/wheel.sh $(BIN)/python

bench: $(CRGNN) .venv/tools.stamp
	$(BIN)/python -m benchmarks.suite $(FLAGS)

# In the Python that is active, not in .venv: it installs and fetches nothing.
gpu-check:
	$(PYTHON) -m benchmarks.gpu_check --output "$(OUT)" $(FLAGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# It changes only when the setting does, which then rebuilds the kernels.
.venv/cuda-archs: always | $(BIN)/pip
	@echo "$(CRGNN_CUDA_ARCHS)" | cmp -s - $@ || echo "$(CRGNN_CUDA_ARCHS)" >$@

# The build needs none of the dependencies, so `make --jobs 2` installs them meanwhile.
.venv/kernels.stamp: $(NATIVE) CMakeLists.txt setup.py pyproject.toml .venv/cuda-archs
	@echo "Installing crgnn into .venv and compiling its kernels; the first time takes a few minutes."
	$(INSTALL) --no-deps --editable .
	@touch $@

.venv/dependencies.stamp: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/python -c '$(DEPENDENCIES)' >.venv/dependencies.txt
	$(INSTALL) --requirement .venv/dependencies.txt
	@touch $@

.venv/tools.stamp: requirements-dev.txt .venv/dependencies.stamp
	$(INSTALL) --requirement requirements-dev.txt
	@touch $@

# Without -P, tests/types would hide the standard library's module of that name.
.venv/text-model.stamp: tests/fetch_text_model.py | .venv/tools.stamp
	$(HUB) $(BIN)/python -P tests/fetch_text_model.py
	@touch $@
