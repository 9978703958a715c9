PYTHON ?= python3
PYTHONS ?= 3.11 3.12 3.13 3.14 3.14t
BIN := .venv/bin
READY := .venv/.ready
C_TYPES := $(shell find shared worker -name '*.pxd')

# The tests start Python thousands of times, and each start would compile it all again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo shop quick test long lint kafka registry loadtest chaos simulate planted wheels

demo: $(READY)
	@$(BIN)/python examples/demo.py

shop: $(READY)
	@$(BIN)/python -m examples.shop $(ARGS)

# Most tests wait on a broker or a timeout, so there are more runners than a small machine has cores.
test: $(READY)
	@$(BIN)/python -m deploy.kafka.broker --fetch
	@$(BIN)/python -m deploy.registry --fetch
	@$(BIN)/python -m deploy.postgres
	@$(BIN)/python -m deploy.mariadb
	@$(BIN)/python -m deploy.tools
	@$(BIN)/python -m compileall -q shared supervisor worker src
	$(BIN)/pytest -n 6 --dist loadgroup -m "not long" $(ARGS)

long:
	@$(MAKE) --no-print-directory test ARGS="-n 4 -m long $(ARGS)"

quick: $(READY)
	@$(BIN)/python -m deploy.postgres
	@$(BIN)/python -m deploy.mariadb
	@$(BIN)/python -m deploy.tools
	$(BIN)/pytest -n 2 --dist loadgroup -m "not needs_broker" $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

kafka: $(READY)
	@$(BIN)/python -m deploy.kafka.broker $(ARGS)

registry: $(READY)
	@$(BIN)/python -m deploy.registry $(ARGS)

loadtest: $(READY)
	@$(BIN)/python -m tests.load.loadtest $(ARGS)

chaos: $(READY)
	@$(BIN)/python -m tests.chaos.chaos $(ARGS)

# The simulation stops a worker between any two stores to its journal, which takes the plain source.
simulate planted: export KAFKASUP_PLAIN_PYTHON = 1

simulate: $(READY)
	@$(BIN)/python -m tests.simulation.simulate $(ARGS)

planted: $(READY)
	@$(BIN)/python -m tests.simulation.planted $(ARGS)

wheels: $(READY)
	@rm -rf dist
	@$(BIN)/uv build -q --sdist
	@for each in $(PYTHONS); do $(BIN)/uv build --wheel --python $$each --out-dir dist/raw dist/*.tar.gz || exit; done
	@$(BIN)/uv tool run -q --with patchelf auditwheel repair --wheel-dir dist dist/raw/*.whl
	@rm -r dist/raw

$(READY): pyproject.toml setup.py $(C_TYPES) $(C_TYPES:.pxd=.py)
	@echo "Setting up .venv"
	@if command -v uv >/dev/null; then uv venv -q --allow-existing --python '>=3.11' .venv; \
	else $(PYTHON) -m venv .venv && $(BIN)/pip install -q uv; fi
	@PATH="$$PATH:$(BIN)" uv pip install -q --compile-bytecode --python $(BIN)/python -e . --reinstall-package kafkasup \
		--all-extras -r pyproject.toml --group dev
	@touch $@
