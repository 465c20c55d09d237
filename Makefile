PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
SIDE_BY_SIDE = --dist loadgroup --no-loadscope-reorder
QUICK = analysis engines imports lines reports scheduling spec tracking web
PROTOC = $(BIN)/python -m grpc_tools.protoc -I proto \
	--plugin=$(BIN)/protoc-gen-mypy --plugin=$(BIN)/protoc-gen-mypy_grpc \
	--python_out=$(1) --grpc_python_out=$(1) --mypy_out=quiet:$(1) --mypy_grpc_out=quiet:$(1) \
	proto/arcfleet_proto/v1/*.proto
# As an installed wheel is. Where Python may not write bytecode, each trial would compile it anew.
COMPILE = @$(BIN)/python -m compileall -q proto agent controller cli tests/simulation tests/support

.PHONY: demo test test-fleet test-tools quick lint format stubs dashboards simulate bench

demo: $(READY)
	@$(BIN)/arcfleet demo

# Many of these tests wait for a lease or a time limit, so four workers suit two cores.
test: $(READY)
	$(COMPILE)
	$(BIN)/pytest -n 4 $(SIDE_BY_SIDE) --durations=10

test-fleet test-tools: $(READY)
	$(COMPILE)
	$(BIN)/pytest -n 2 $(SIDE_BY_SIDE) --durations=10 tests/$(@:test-%=%)

quick: $(READY)
	$(BIN)/pytest -n 2 $(SIDE_BY_SIDE) -q -m "not slow" $(QUICK:%=tests/%) tests/test_*.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	@fresh=$$(mktemp -d) && trap 'rm -r $$fresh' EXIT && $(call PROTOC,$$fresh) && \
	diff -r -x '*.proto' -x '__*' $$fresh/arcfleet_proto/v1 proto/arcfleet_proto/v1 || \
	{ echo "The stubs do not match the .proto files: run make stubs"; exit 1; }

format: $(READY)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

stubs: $(READY)
	$(call PROTOC,proto)

dashboards: $(READY)
	$(BIN)/python -m grafana.build

simulate: $(READY)
	$(BIN)/python -m tests.simulation

bench: $(READY)
	$(COMPILE)
	$(BIN)/python -m benchmarks

$(READY): pyproject.toml constraints.txt
	@echo "Setting up $(VENV), which takes a minute or two." >&2
	@$(PYTHON) -m venv $(VENV)
	@$(BIN)/pip install --quiet -c constraints.txt -e '.[controller,postgres,dev]'
	$(COMPILE)
	@touch $@
