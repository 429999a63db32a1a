PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
LOCK := constraints.txt
LATEST := .venv-latest
WHEELS := $(VENV)/test-wheels
HUB := $(VENV)/test-hub

# Paths and refs reach the commands through the environment, so no shell or make reads them.
export HARNESS_RUN := $(value RUN)
export HARNESS_REPO := $(value REPO)
export HARNESS_BASE := $(value BASE)
export HARNESS_HEAD := $(value HEAD)
export HARNESS_TEST_WHEELS := $(abspath $(WHEELS))
export HARNESS_TEST_HUB := $(abspath $(HUB))
unexport RUN REPO BASE HEAD

need = @test -n "$$HARNESS_$(1)" || { echo "error: give $(1)=..., as in: $(2)" >&2; exit 2; }

.PHONY: benchmark compare report test test-slow test-gpu test-databases test-latest lint install lock

benchmark: $(READY)
	set -f; $(BIN)/harness benchmark $(ARGS)

compare: $(READY)
	$(call need,REPO,make compare REPO=../structured-data-models BASE=main HEAD=my-branch)
	$(call need,BASE,make compare REPO=... BASE=main HEAD=my-branch)
	$(call need,HEAD,make compare REPO=... BASE=main HEAD=my-branch)
	@set -f; $(BIN)/harness compare --repo="$$HARNESS_REPO" "$$HARNESS_BASE" "$$HARNESS_HEAD" $(ARGS)

report: $(READY)
	$(call need,RUN,make report RUN=results/real-tables)
	@$(BIN)/harness report -- "$$HARNESS_RUN"

test: $(READY) $(WHEELS)/.ready $(HUB)/.ready
	$(BIN)/python -m pytest -m "not gpu and not slow" -n 2 --dist worksteal $(ARGS)

test-slow: $(READY) $(WHEELS)/.ready
	$(BIN)/python -m pytest -m "slow and not gpu" -n 2 --dist worksteal $(ARGS)

test-gpu: $(READY)
	@$(BIN)/python -c "import sys, torch; torch.cuda.is_available() or sys.exit('error: no CUDA device')"
	$(BIN)/python -m pytest -m gpu $(ARGS)

# All of torch's operator and module samples, on the CPU and, where there is one, on a GPU.
test-databases: $(READY)
	$(BIN)/python -m tests.graphcache.tracing.sweep_databases $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

install: $(READY)

# The newest release of everything, caps aside, in an environment of its own.
test-latest:
	rm -rf $(LATEST)
	$(PYTHON) -m venv $(LATEST)
	$(LATEST)/bin/python -m pip install --quiet --disable-pip-version-check uv
	printf 'structured-data-models\ntorch\n' > $(LATEST)/uncapped.txt
	$(LATEST)/bin/uv pip install --quiet --python $(LATEST)/bin/python --upgrade \
	  --overrides $(LATEST)/uncapped.txt --editable ".[dev]"
	touch $(LATEST)/.ready
	$(MAKE) test test-slow VENV=$(LATEST)

# Moves every version in the lock file to the newest that pyproject.toml allows.
lock: $(READY)
	$(PIP_INSTALL) uv
	printf 'torch==$(GPU_TORCH)\nuv\n' | $(BIN)/uv pip compile --quiet --upgrade --universal \
	  --python-version 3.11 --no-header --no-annotate --extra dev --output-file $(LOCK) \
	  pyproject.toml -

# With a GPU, the release that the GPU tests and figures come from; without, the one in CI.
GPU_TORCH := 2.11.0
TORCH ?= torch==$(if $(shell nvidia-smi -L 2>/dev/null | grep ^GPU),$(GPU_TORCH),2.13.0)
# Another torch than the lock file's pins its own Triton and CUDA libraries.
TORCHS_OWN = $(if $(filter torch==$(GPU_TORCH),$(TORCH)),^$$,^(torch|triton|nvidia-.*|cuda-.*)==)
PINS := --constraint $(VENV)/constraints.txt
PIP_INSTALL = $(BIN)/python -m pip install --quiet --disable-pip-version-check
# `make UV=1` is minutes quicker, but does not read pip's settings, such as a mirror. Empty here,
# so that a UV in the environment does not choose it.
UV :=
UV_INSTALL = $(BIN)/uv pip install --quiet --python $(BIN)/python
DRIVER = $(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | grep -om1 '^[0-9][0-9]*')
$(READY): pyproject.toml $(LOCK)
	@test "$(origin TORCH)" != file || test "$(or $(DRIVER),580)" -ge 580 || { \
	  echo "error: torch 2.11 from PyPI needs driver 580 or later, and this node has $(DRIVER)." \
	    "Update the driver, or set PIP_EXTRA_INDEX_URL to PyTorch's index for CUDA 12.8" \
	    "and give TORCH=torch==2.11.0+cu128." \
	    >&2; exit 2; }
	$(PYTHON) -m venv $(VENV)
	@grep -Ev '$(TORCHS_OWN)' $(LOCK) > $(VENV)/constraints.txt
	$(PIP_INSTALL) $(PINS) $(if $(UV),--no-compile uv) "$(TORCH)"
	@$(BIN)/python -c 'import triton' 2>/dev/null || grep ^triton== $(LOCK) >> $(VENV)/constraints.txt
	$(if $(UV),$(UV_INSTALL),$(PIP_INSTALL)) $(PINS) "$(TORCH)" --editable ".[dev]"
	@touch $@

# The releases that the tests compare, fetched here so that the tests need no network.
$(WHEELS)/.ready: | $(READY)
	for release in 0.2.0 0.2.1 0.4.0; do \
	  $(BIN)/python -m pip download --quiet --disable-pip-version-check --no-deps \
	    --dest $(WHEELS) structured-data-models==$$release || exit; \
	done
	@touch $@

# The model of graphcache's example. Where the hub does not answer, its test is skipped.
$(HUB)/.ready: | $(READY)
	-timeout 120 $(BIN)/hf download sentence-transformers/all-MiniLM-L6-v2 --quiet --cache-dir $(HUB) \
	  config.json model.safetensors tokenizer.json tokenizer_config.json && touch $@
