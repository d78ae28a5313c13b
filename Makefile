PYTHON ?= python3
VENV := $(CURDIR)/.venv
BIN := $(VENV)/bin

# Every actor imports the package, and compiling it each time would slow every start.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-system lint bench constraints redis

demo: .venv/installed redis
	@"$(BIN)/reach" demo

test: lint redis
	"$(BIN)/pytest"

# Real Jaeger, Prometheus, Valkey, Dovecot, S3 and Chromium, and `ray up` on three hosts. Namespaces need Linux and root.
AS_ROOT = $(if $(filter 0,$(shell id -u)),,sudo env "PATH=$$PATH")
test-system: export PATH := $(BIN):$(VENV)/tools/bin:$(PATH)
test-system: .venv/installed-dev .venv/wheels redis
	@scripts/ensure_tools.sh "$(VENV)"
	$(AS_ROOT) "$(BIN)/python" -B -m pytest -p no:cacheprovider tests/services
	$(AS_ROOT) tests/cluster/run.sh

lint: .venv/installed-dev
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports" --no-logo

# The channels' stand-ins come from the tests.
bench: .venv/installed-bench .venv/installed-dev redis
	@scripts/ensure_restate.sh "$(VENV)"
	@scripts/ensure_peers.sh "$(VENV)"
	"$(BIN)/python" -m benchmarks $(ARGS)

redis: .venv/pyvenv.cfg
	@scripts/ensure_redis.sh "$(VENV)"

# Pin the newest versions that pyproject.toml allows.
constraints: .venv/pyvenv.cfg
	"$(BIN)/python" -m pip install --quiet --upgrade --upgrade-strategy eager --editable ".[dev,bench]"
	"$(BIN)/python" -m pip freeze --exclude-editable > constraints.txt

.venv/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv .venv

# The test hosts reach no index.
.venv/wheels: .venv/pyvenv.cfg pyproject.toml constraints.txt
	"$(BIN)/python" -m pip wheel --quiet --constraint constraints.txt --wheel-dir $@ . hatchling
	@touch $@

.venv/installed: .venv/pyvenv.cfg pyproject.toml constraints.txt
	"$(BIN)/python" -m pip install --quiet --constraint constraints.txt --editable .
	@touch $@

.venv/installed-%: .venv/pyvenv.cfg pyproject.toml constraints.txt
	"$(BIN)/python" -m pip install --quiet --constraint constraints.txt --editable ".[$*]"
	@touch $@
