PYTHON ?= python3
VENV := $(CURDIR)/.venv
BIN := $(VENV)/bin

# Every actor imports the package, and compiling it each time would slow every start.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint bench constraints redis

demo: .venv/installed redis
	@"$(BIN)/reach" demo

test: lint redis
	"$(BIN)/pytest"

lint: .venv/installed-dev
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports" --no-logo

bench: .venv/installed-bench redis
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

.venv/installed: .venv/pyvenv.cfg pyproject.toml constraints.txt
	"$(BIN)/python" -m pip install --quiet --constraint constraints.txt --editable .
	@touch $@

.venv/installed-%: .venv/pyvenv.cfg pyproject.toml constraints.txt
	"$(BIN)/python" -m pip install --quiet --constraint constraints.txt --editable ".[$*]"
	@touch $@
