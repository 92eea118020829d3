# Each target sets up what it needs. docs/building.md describes them.

# The first of these that is new enough, unless PYTHON=... names one.
NEW_ENOUGH := -c 'import sys; sys.exit(sys.version_info < (3, 11))'
PYTHON ?= $(shell for name in python3 python3.13 python3.12 python3.11; do \
	$$name $(NEW_ENOUGH) 2>/dev/null && echo $$name && exit; done; echo python3)

BIN := .venv/bin
CLEAN := build/binary-venv
INSTALL := -m pip install --quiet --disable-pip-version-check --constraint packaging/constraints.txt
PROJECT := pyproject.toml packaging/constraints.txt
NATIVE := setup.py $(shell find native -type f -not -name '*.pyc')
SOURCES := $(shell find app/hermes_gw packaging -type f -not -name '*.pyc' -not -name '*.so' -not -name '*.table')
# Most tests wait for sockets or children for a part of their time, so one more than the cores keeps them all busy.
JOBS ?= $(shell n=$$(nproc); echo $$((n < 8 ? n + 1 : 8)))
BENCHMARKS ?= tokens turn export pages compression long_session run_code plan intent memory cluster failover
# The cluster's engine, which the executable then carries. Empty for none.
NATS_SERVER ?= $(wildcard build/nats/nats-server)

.PHONY: run setup local test binary e2e bench constraints always
.DELETE_ON_ERROR:
# Two pips must not write to one environment at once.
.NOTPARALLEL:

run: setup
	@exec $(BIN)/python -m hermes_gw.cli.first_run $(ARGS)

setup: .venv/.installed

local: .venv/.extra-local

test: .venv/.extra-dev setup
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses $(JOBS) --dist worksteal $(ARGS)

binary: dist/hermes-gw

e2e: .venv/.extra-dev local setup binary
	$(BIN)/pytest tests/e2e $(ARGS)

bench: .venv/.extra-dev setup $(if $(filter failover,$(BENCHMARKS)),binary)
	@status=0; for name in $(BENCHMARKS); do $(BIN)/python -m tests.bench.$$name || status=1; done; exit $$status

# Pins the newest releases that pyproject.toml allows. Run it on the oldest Python that the project supports.
constraints:
	$(PYTHON) -m venv --clear build/constraints-venv
	build/constraints-venv/bin/python -m pip install --quiet --editable '.[dev,local,binary]'
	{ grep '^#' packaging/constraints.txt; build/constraints-venv/bin/python -m pip freeze --exclude-editable; } \
		> build/constraints.txt
	mv build/constraints.txt packaging/constraints.txt

# An environment without pip is one whose creation failed, and is made again.
.venv/bin/pip $(CLEAN)/bin/pip:
	@$(PYTHON) $(NEW_ENOUGH) 2>/dev/null || { \
		echo "Hermes Gateway needs Python 3.11 or newer; $(PYTHON) is $$($(PYTHON) -V 2>/dev/null || echo missing)." \
			"Name another with: make PYTHON=/path/to/python3.11" >&2; exit 1; }
	@$(PYTHON) -c 'import os, sys, sysconfig; sys.exit(not os.path.exists(sysconfig.get_path("include") + "/Python.h"))' \
		|| { echo "The C headers of $(PYTHON) are missing. Install python3-dev (Debian, Ubuntu) or python3-devel." >&2; \
			exit 1; }
	$(PYTHON) -m venv $(@:/bin/pip=)

.venv/.installed: $(PROJECT) $(NATIVE) | $(BIN)/pip
	@echo "Installing Hermes Gateway into .venv ..." >&2
	@$(BIN)/python $(INSTALL) --editable .
	@touch $@

# Installing an extra builds the project too, so it also stands for the plain install.
.venv/.extra-%: $(PROJECT) | $(BIN)/pip
	$(BIN)/python $(INSTALL) --editable '.[$*]'
	@touch $@ .venv/.installed

# PyInstaller bundles whatever optional import it can find, so it runs where only the gateway's dependencies are.
$(CLEAN)/.fresh: $(PROJECT)
	rm -rf $(CLEAN)
	@$(MAKE) --no-print-directory $(CLEAN)/bin/pip
	@touch $@

# It changes only when another engine is chosen, whatever the age of that file.
build/engine.sum: always
	@mkdir -p build
	@$(if $(NATS_SERVER),sha256sum < '$(NATS_SERVER)',echo none) > $@.new
	@cmp -s $@.new $@ && rm $@.new || mv $@.new $@

# setuptools would carry a deleted module over from its earlier build.
dist/hermes-gw: $(PROJECT) $(NATIVE) $(SOURCES) $(CLEAN)/.fresh build/engine.sum
	rm -rf build/lib.*
	$(CLEAN)/bin/python $(INSTALL) '.[binary]'
	NATS_SERVER='$(NATS_SERVER)' \
		$(CLEAN)/bin/pyinstaller --noconfirm --clean --log-level WARN --workpath build/pyinstaller packaging/hermes-gw.spec
