# Each target first sets up what it needs in a virtual environment, so a fresh clone needs only Python and make.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test thorough lint package clean

demo: $(VENV)/.examples
	$(BIN)/python examples/classify.py

test: $(VENV)/.dev
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal $(TESTS)

# What is too slow for every change. docs/targets.md lists the tools that it needs.
PLACES ?= arm64-linux@ armv7-linux@ wasm@ x86-64@ x86-64-avx2@qemu:Haswell x86-64-sse41@qemu:Nehalem
PORTABLE := tests/dsl/layers tests/dsl/detection
thorough: $(VENV)/.dev
	NETKILN_TEST_THOROUGH=1 $(MAKE) test TESTS=tests/targets
	for place in $(PLACES); do \
	    NETKILN_TEST_TARGET=$${place%@*} NETKILN_TEST_ON=$${place#*@} $(MAKE) test TESTS="$(PORTABLE)" || exit; \
	done

# The four source folders form one package only once installed, and mypy and import-linter need a real tree.
lint: build/tree
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	MYPYPATH=build/tree $(BIN)/mypy -p netkiln
	PYTHONPATH=build/tree $(BIN)/lint-imports --no-cache

# Makes the source archive, and the wheel from that.
package: $(VENV)/.dev
	rm -rf dist
	$(BIN)/python -m build --quiet

build/tree: package
	rm -rf $@
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps --target $@ dist/*.whl

clean:
	rm -rf build dist $(VENV) *.egg-info

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.examples $(VENV)/.dev: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	touch $@
