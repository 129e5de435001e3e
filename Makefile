# Each target first installs its missing dependencies. PYTHON selects the interpreter for .venv.
BIN := .venv/bin
AS_ROOT := scripts/as-root "to build networks out of namespaces and Open vSwitch"
PYTEST := $(AS_ROOT) $(BIN)/python -m pytest -p no:cacheprovider

.PHONY: install demo test run-tests test-kernel lint bench install-dev

install:
	@scripts/install

# For example, make demo ARGS=--stay
demo: install
	@$(AS_ROOT) $(BIN)/dcbns demo $(ARGS)

test: install-dev
	@$(MAKE) --no-print-directory --jobs 2 --assume-old install-dev lint run-tests

run-tests:
	@$(if $(ARGS),$(PYTEST) $(ARGS),$(AS_ROOT) scripts/run-tests)

# Boots Debian's kernel under QEMU, to test the kernel datapath and netem.
test-kernel: install-dev
	@$(BIN)/python -m tests.kernel.virtual_machine $(ARGS)

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install-dev
	@$(AS_ROOT) $(BIN)/python -m benchmarks $(ARGS)

install-dev:
	@scripts/install --dev
