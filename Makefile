PYTHON ?= python3
BIN := .venv/bin
STDLIB = $(shell $(BIN)/python -c "import sysconfig; print(sysconfig.get_path('stdlib'))")

# The tests start hundreds of processes, and each would compile every module again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-lowest check lint types site collect docs chaos bench redis postgres browser

demo: .venv/.runtime  ## Run the example on the embedded store.
	$(BIN)/headrace run -A examples/complexity.py survey --workspace "$(STDLIB)"

test: .venv/.dev redis postgres browser  ## Run every check and every quick test.
	$(MAKE) --no-print-directory -j 2 types lint site collect
	$(BIN)/pytest -n 4 --dist worksteal -q

test-lowest: .venv/lowest/.ready redis postgres browser  ## Run the quick tests on the oldest libraries that pyproject.toml allows.
	.venv/lowest/bin/pytest -n 3 --dist worksteal -q

check: lint types

types: .venv/.dev
	$(BIN)/mypy

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports

site: .venv/.dev  ## Build the manual in build/site. A warning, such as a broken link, fails the build.
	rm -rf build/manual && mkdir -p build/manual
	cp -R README.md CHANGELOG.md CONTRIBUTING.md LICENSE docs examples build/manual
	$(BIN)/zensical build --clean --strict
	! grep -rE --include='*.html' '(src|<link [^>]*href)="(https?:)?//' build/site  # no page loads from another host

# This caches the rewritten test files. Otherwise each of pytest's workers would rewrite them all.
collect: .venv/.dev
	$(BIN)/pytest --collect-only -qq > /dev/null || true  # The real run reports any error.

docs: site  ## Serve the manual at http://127.0.0.1:8000.
	$(BIN)/python -m http.server --bind 127.0.0.1 --directory build/site 8000

chaos: .venv/.dev redis postgres  ## Run the slow tests, and then every test of a store on a cluster.
	$(BIN)/pytest -m chaos
	HEADRACE_TEST_CLUSTER=1 $(BIN)/pytest -m '' -n 2 --dist worksteal -q

bench: .venv/peers/.ready redis  ## Measure Headrace beside its peers. Also: make bench ONLY="mayu huey" ARGS=--all
	.venv/peers/bin/python -m benchmarks $(ONLY) $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

.venv/lowest/.ready: pyproject.toml | $(BIN)/python
	$(PYTHON) -m venv --clear .venv/lowest
	.venv/lowest/bin/python -m pip install --quiet uv
	.venv/lowest/bin/uv pip install --quiet --python .venv/lowest/bin/python --resolution lowest-direct --editable '.[dev]'
	touch $@

.venv/peers/.ready: pyproject.toml benchmarks/requirements.txt benchmarks/package.json
	python="$$(scripts/find-python 3.13 $(BENCH_PYTHON) $(PYTHON))" && "$$python" -m venv --clear .venv/peers
	.venv/peers/bin/python -m pip install --quiet --editable . --requirement benchmarks/requirements.txt
	command -v npm >/dev/null || scripts/install-packages 'nodejs npm' node
	cp benchmarks/package.json .venv/peers
	npm install --prefix .venv/peers --no-package-lock --ignore-scripts --no-audit --no-fund --no-update-notifier
	touch $@

redis:
	@command -v redis-server >/dev/null || scripts/install-packages redis-server redis

postgres:
	@test -x "$$(pg_config --bindir 2>/dev/null)/initdb" || scripts/install-packages postgresql postgresql

browser:
	@command -v chromedriver >/dev/null || scripts/install-packages 'chromium chromium-driver' 'chromium chromedriver'
