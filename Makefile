PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

# The tests start Python thousands of times, and each start would compile it all again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo quick test long lint kafka registry loadtest chaos simulate planted

demo: $(READY)
	@$(BIN)/python examples/demo.py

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

simulate: $(READY)
	@$(BIN)/python -m tests.simulation.simulate $(ARGS)

planted: $(READY)
	@$(BIN)/python -m tests.simulation.planted $(ARGS)

$(READY): pyproject.toml
	@echo "Setting up .venv"
	@if command -v uv >/dev/null; then uv venv -q --allow-existing --python '>=3.11' .venv; \
	else $(PYTHON) -m venv .venv && $(BIN)/pip install -q uv; fi
	@PATH="$$PATH:$(BIN)" uv pip install -q --compile-bytecode --python $(BIN)/python -e . --all-extras -r pyproject.toml --group dev
	@touch $@
