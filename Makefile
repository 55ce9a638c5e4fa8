PYTHON_VERSION := $(shell cat .python-version)
BIN := .venv/bin
COMPAT_BIN := .venv-compat/bin
# Few of the installed modules are ever imported, so each is compiled and cached on its first import.
PIP_INSTALL := -m pip install --quiet --no-compile --disable-pip-version-check
# With more than one thread each, the OpenMP threads of two torch processes spin while they wait for each other.
PARALLEL_PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile
MARKERS ?= not long
unexport PYTHONDONTWRITEBYTECODE

has_required_version = $(filter $(PYTHON_VERSION).%,$(shell '$(1)' --version 2>/dev/null))
# Every match on PATH is a candidate, because the first may be a version manager's shim that fails.
candidates = $(wildcard $(addsuffix /python$(PYTHON_VERSION),$(subst :, ,$(PATH)))) python3
path_python = $(firstword $(foreach candidate,$(candidates),$(if $(call has_required_version,$(candidate)),$(candidate))))
uv_find = uv python find --system $(PYTHON_VERSION)
uv_python = $(shell { $(uv_find) || { uv python install --no-bin $(PYTHON_VERSION) && $(uv_find); }; } 2>/dev/null)
PYTHON ?= $(or $(path_python),$(uv_python))

MISSING_PYTHON := Python $(PYTHON_VERSION) is required: run `uv python install $(PYTHON_VERSION)` or \
	`pyenv install $(PYTHON_VERSION)`, or pass its path as PYTHON=/path/to/python$(PYTHON_VERSION)
STALE_VENV := .venv does not run Python $(PYTHON_VERSION): run `rm -rf .venv`, then make again

.PHONY: demo test test-all test-compat lint benchmark benchmark-compat check-venv

demo: .venv/installed
	$(BIN)/chronos-dist demo

# The second environment is built and tested while mypy runs.
test:
	$(MAKE) --jobs 2 lint test-compat
	$(PARALLEL_PYTEST)

test-all:
	$(MAKE) --jobs 2 lint test-compat MARKERS='long or not long'
	$(PARALLEL_PYTEST) -m 'not compat'

test-compat: .venv-compat/installed
	OMP_NUM_THREADS=1 $(COMPAT_BIN)/python -m pytest -m '(compat or pandas_versions) and ($(MARKERS))'

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

benchmark: .venv/installed-benchmarks
	$(BIN)/python -m benchmarks $(ARGS)

benchmark-compat: .venv/installed-benchmarks .venv-compat/installed
	$(COMPAT_BIN)/python -m benchmarks $(ARGS)

check-venv:
	@: $(if $(wildcard .venv/pyvenv.cfg),$(if $(call has_required_version,$(BIN)/python),,$(error $(STALE_VENV))))

$(BIN)/pip: | check-venv
	$(if $(call has_required_version,$(PYTHON)),,$(error $(MISSING_PYTHON)))
	'$(PYTHON)' -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/python $(PIP_INSTALL) -c constraints.txt -e .
	touch $@

.venv/installed-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/python $(PIP_INSTALL) -c constraints.txt -e '.[$*]'
	touch $@

# The libraries that reject the latest pandas or PySpark. A .pth file supplies every other package from .venv.
.venv-compat/installed: constraints-compat.txt .venv/installed-dev
	$(BIN)/python -m venv --clear --without-pip .venv-compat
	echo ../../../../.venv/lib/python$(PYTHON_VERSION)/site-packages \
		> .venv-compat/lib/python$(PYTHON_VERSION)/site-packages/main-environment.pth
	$(COMPAT_BIN)/python $(PIP_INSTALL) -c constraints-compat.txt -e '.[compat]'
	touch $@
