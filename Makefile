PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin

.PHONY: demo test lint bench bench-check compare notebooks notebooks-check

demo: $(VENV)/.has-base
	mkdir -p build/demo
	$(BIN)/python examples/make_input.py > build/demo/in.txt
	cd build/demo && $(BIN)/quantkit convert in.txt --to uint8 --scale 0.0078125 --zero-point 128 -o in.bin
	cd build/demo && $(BIN)/quantkit dump in.bin --dtype uint8 --scale 0.0078125 --zero-point 128 --stats
	cd build/demo && $(BIN)/quantkit dump in.bin --dtype uint8 --scale 0.0078125 --zero-point 128 --top 5
	mkdir -p build/demo/board
	cd build/demo/board && $(BIN)/python ../../../examples/buggy_board.py
	cd build/demo/board && $(BIN)/quantkit replay model.tflite uart.log -i in.bin || test $$? = 1

test: $(VENV)/.has-test
ifeq ($(shell uname -sm),Linux x86_64)
	$(BIN)/quantkit driver install
endif
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 8

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.has-bench
	$(BIN)/asv machine --yes > /dev/null
	$(BIN)/asv run --python=same --show-stderr $(ASV_FLAGS)

bench-check:
	$(MAKE) bench ASV_FLAGS=--quick

compare: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks.compare $(COMPARE_FLAGS)

notebooks: $(VENV)/.has-notebooks
	$(BIN)/jupyter lab notebooks

notebooks-check: $(VENV)/.has-notebooks
	PATH="$(BIN):$$PATH" jupyter execute notebooks/*.ipynb

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra. An editable install leaves no bytecode, which a command's start-up would miss.
$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.$(if $(filter base,$*),,[$*])'
	$(BIN)/python -m compileall -q quantkit bindings
	touch $@
