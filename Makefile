# Each target sets up all that it needs. `make test TORCH=2.14.1 VENV=.venv-2.14` tries another torch.
TORCH ?= 2.13.0
VENV ?= .venv
PYTHON ?= python3
CUDA_VENV ?= .venv-cuda
BIN := $(VENV)/bin

.PHONY: demo test test-cuda-host lint generate benchmarks on-chip projects

demo: $(VENV)/.package
	$(BIN)/python examples/demo.py

test: $(VENV)/.tools
	$(BIN)/python -m compileall -q src  # many tests start Python, which may not write bytecode
	$(BIN)/torch-npu build
	$(BIN)/pytest -n auto -q --option-evidence

# The CUDA backing's host code, on a CUDA build of torch and a stub driver. It needs no GPU.
# With pytest's log handlers in place, the compiler would print every graph for its trace.
test-cuda-host: $(CUDA_VENV)/.tools-cuda
	$(CUDA_VENV)/bin/python tests/cuda_host/stub -m pytest -n 2 --dist worksteal -q \
	  -p no:logging tests/cuda_host

lint: $(VENV)/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The files that derive from the declarations. A test fails when one is out of date.
generate: $(VENV)/.tools
	$(BIN)/python tools/stubs.py
	$(BIN)/python tools/operator_table.py > docs/operators.md
	$(BIN)/python tools/rule_table.py > docs/rules.md
	$(BIN)/python tools/patch_table.py > docs/patches.md
	$(BIN)/python tools/chart.py

benchmarks: $(VENV)/.tools
	$(BIN)/python -m benchmarks

# For a machine with Huawei's torch_npu: the tests that import nothing private of ours.
on-chip: $(VENV)/.package
	TORCH_NPU_BACKING=off $(BIN)/python tools/rule_examples.py > $(VENV)/rules.json
	RULE_EXAMPLES=$(VENV)/rules.json $(PYTHON) -m pytest -q tests/rules/test_on_this_chip.py \
	  $$(grep -L -E 'torch_npu\._|torch_npu import _|configure' tests/ops/test_*.py)

# Other people's projects, unedited, each in an environment of its own. See docs/projects.md.
projects:
include $(wildcard projects/*/project.mk)

$(VENV)/.package: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q torch==$(TORCH) -e .
	touch $@

$(VENV)/.tools: $(VENV)/.package requirements-dev.txt
	$(BIN)/pip install -q torch==$(TORCH) -r requirements-dev.txt
	touch $@

$(CUDA_VENV)/.tools-cuda: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv $(CUDA_VENV)
	$(CUDA_VENV)/bin/pip install -q --no-compile -c requirements-dev.txt \
	  torch==2.14.1 hypothesis pytest pytest-xdist -e .
	touch $@
