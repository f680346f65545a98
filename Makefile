# Needs only Python 3.11+ and make. Each target installs what it needs into $(VENV).
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# Without cached bytecode, every process that loads TensorFlow or Feast starts several times slower.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint bench soak protos install

demo: $(VENV)/has-slatewise
	$(BIN)/slatewise demo $(ARGS)

test: $(VENV)/has-test
	$(BIN)/python -m pytest $(ARGS)

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/has-bench
	$(BIN)/python -m benchmarks $(ARGS)

soak: $(VENV)/has-test
	$(BIN)/python -m benchmarks.soak $(ARGS)

# The generated code names the oldest protobuf that can load it: raise that bound in pyproject.toml to match.
protos: $(VENV)/has-test
	$(BIN)/python -m grpc_tools.protoc -Iprotos --python_out=workers --pyi_out=workers \
		slatewise/scoring/predict.proto
	$(BIN)/python -m grpc_tools.protoc -Islatewise/events=protos/slatewise --python_out=workers \
		slatewise/events/events.proto

install: $(VENV)/has-test $(VENV)/has-lint

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11+ is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

$(VENV)/has-slatewise: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable .
	@touch $@

$(VENV)/has-%: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[$*]'
	@touch $@
