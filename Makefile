PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: install demo test quick-test lint reference

install: $(INSTALLED)

demo: $(INSTALLED)
	@$(BIN)/reflexq demo

# Many tests wait for a lease or a process, so two run at once. Each of the two has its own stack.
test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

quick-test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 -m "not server and not slow"

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: $(INSTALLED)
	$(BIN)/python docs/make_reference.py > docs/reference.md

# pip would compile every file, on one core. These are nearly half of them, and few are imported.
UNUSED := site-packages/(.*/tests|kubernetes|transformers/models(?!/auto))/

# torch is pinned here to the release that is tested. The package itself accepts any.
# The pip that comes with Python 3.11 takes twice as long to resolve these packages.
$(INSTALLED): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("reflexq needs Python 3.11 or later. Try: make PYTHON=python3.11 $(MAKECMDGOALS)")'
	$(PYTHON) -m venv --upgrade-deps .venv
	$(BIN)/pip install --no-compile torch==2.13.0 --editable '.[dev]'
	@$(BIN)/python -m compileall -qq -j 0 -x '$(UNUSED)' .venv/lib reflexq memory pipelines workers || true
	@touch $@
