PYTHON_VERSIONS := $(shell cat .python-version) 3.13 3.12 3.11
# The interpreter of a new .venv. `make PYTHON=python3.13 install` selects another.
PYTHON ?= $$(scripts/find-python $(PYTHON_VERSIONS))
# The classic stack runs on Python 3.11, as do the benchmark's peers.
CLASSIC_PYTHON ?= $$(scripts/find-python 3.11)
UV ?= uv

BIN := .venv/bin
CLASSIC_BIN := .venv-classic/bin
LOCKS := tff_air/stack/locks
# Tracing and compiling take most of the tests' time, and use one core each.
PYTEST := python -m pytest --numprocesses=2 --dist=loadfile

.PHONY: help install demo test test-slow test-manual test-service test-classic api lint format bench lock clean

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/\1|\2/p' Makefile | awk -F'|' '{printf "make %-13s %s\n", $$1, $$2}'

install: .venv/installed ## Build .venv from the locked versions

# A new folder each time, so that the demo always trains and never meets an earlier run's settings.
demo: install ## Train over the air on the bundled digits, and plot the curve
	$(BIN)/tff-air train --root_output_dir=results --experiment_name=demo-$$(date +%Y%m%d-%H%M%S)

test: install ## Run the quick tests
	$(BIN)/$(PYTEST) -m "not slow"

test-slow: install ## Run the slow tests
	$(BIN)/$(PYTEST) -m slow

test-manual: install ## Run the manual's examples, and build the API reference
	$(BIN)/$(PYTEST) -m manual

test-service: install ## Run the service's slow tests: real processes, and a browser if there is one
	$(BIN)/$(PYTEST) -m "slow and not manual" tests/service tests/computations/test_service_commands.py

test-classic: .venv-classic/installed ## Run the composition tests on the classic stack
	$(CLASSIC_BIN)/$(PYTEST) -m "not manual" tests/aggregators tests/pipeline
	$(CLASSIC_BIN)/$(PYTEST) -m "not slow" tests/runtime tests/stack

api: install ## Build the API reference from the docstrings, into build/api
	$(BIN)/python docs/build_api.py build/api

lint: install ## Check style, types and the layers of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install ## Format the code and sort its imports
	$(BIN)/ruff check --select I --fix .
	$(BIN)/ruff format .

# `make bench BENCH_FLAGS="--data_dir=DIR --only=runtime"` passes flags on.
bench: install .venv-jax/installed .venv-torch/installed .venv-sionna/installed ## Time this library beside its peers
	$(BIN)/python -m benchmarks.run $(BENCH_FLAGS)

# The peers need other versions of NumPy than TensorFlow does.
.venv-%/installed: benchmarks/peers/requirements-%.txt
	$(call create_venv,$(CLASSIC_PYTHON),3.11)
	$(@D)/bin/python -m pip install --quiet --requirement=$<
	@touch $@

# $(call create_venv,INTERPRETER,VERSIONS): creates the target's environment, unless it exists.
define create_venv
	@test -x $(@D)/bin/pip || { python="$(1)" && "$$python" -c 'import sys, venv; \
	"%d.%d" % sys.version_info[:2] in "$(2)".split() or sys.exit(f"$(@D) needs one of the Python \
	versions $(2), found {sys.version.split()[0]}. Leave PYTHON and CLASSIC_PYTHON unset to select one."); \
	venv.create("$(@D)", symlinks=True, with_pip=True)'; }
endef

# $(call install_locks,LOCK,OTHER_LOCKS): the locks are complete, so pip has nothing to resolve.
define install_locks
	$(@D)/bin/python -m pip install --quiet --constraint=$(1) --editable .
	@$(@D)/bin/python -c 'from tff_air.stack import environment; environment.check_platform()'
	$(@D)/bin/python -m pip install --no-deps --ignore-requires-python \
		--requirement=$(1) $(addprefix --requirement=,$(2))
	$(@D)/bin/tff-air setup
	@touch $@
endef

VENV_VERSION = $$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_python_version())')

.venv/installed: setup.py tff_air/stack/tff_air.pth $(wildcard $(LOCKS)/current-*.txt)
	$(call create_venv,$(PYTHON),$(PYTHON_VERSIONS))
	$(call install_locks,$(LOCKS)/current-$(VENV_VERSION).txt,$(LOCKS)/current-no-deps.txt)

.venv-classic/installed: setup.py tff_air/stack/tff_air.pth $(LOCKS)/classic.txt
	$(call create_venv,$(CLASSIC_PYTHON),3.11)
	$(call install_locks,$(LOCKS)/classic.txt)

COMPILE := $(UV) pip compile setup.py --quiet --no-annotate --custom-compile-command="make lock" \
	--upgrade --python-platform=x86_64-manylinux_2_31

# TensorFlow's wheels have different requirements for each Python version, so each has its own lock.
lock: ## Lock the latest releases that setup.py allows (needs uv)
	for version in $(PYTHON_VERSIONS); do \
		$(COMPILE) --python-version=$$version --extra=current --extra=test --extra=dev \
			--output-file=$(LOCKS)/current-$$version.txt || exit; \
	done
	$(COMPILE) --python-version=3.11 --extra=current-no-deps --no-deps \
		--output-file=$(LOCKS)/current-no-deps.txt
	$(COMPILE) --python-version=3.11 --extra=classic --extra=classic-no-deps --extra=test \
		--overrides=$(LOCKS)/classic-overrides.txt --output-file=$(LOCKS)/classic.txt

clean: ## Remove the environments and caches, but no results
	rm -rf .venv .venv-* build dist *.egg-info .hypothesis .*_cache
