BIN := .venv/bin
OLDEST := .venv-oldest
PYTEST_ENV := OMP_WAIT_POLICY=passive OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1

.PHONY: demo test docs test-oldest chromium install-check benchmarks

demo: .venv/installed
	$(BIN)/bayesguard demo

test: .venv/installed-test chromium docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(PYTEST_ENV) $(BIN)/pytest -q -n 2

docs: .venv/installed-test
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning docs site

test-oldest: $(OLDEST)/installed
	$(PYTEST_ENV) $(OLDEST)/bin/pytest -q -n 2

# The report's tests need a browser, and skip where none can be installed.
chromium:
	-command -v chromium || (apt-get update -qq && apt-get install -y -qq --no-install-recommends chromium) >/dev/null

benchmarks: .venv/installed-test
	$(BIN)/pip install -q -e ".[benchmark]" && $(BIN)/pip install -q --no-deps pyautoattack torchattacks
	$(BIN)/python benchmarks/suite.py

# A wheel and a git URL, each outside the checkout and without PyTorch. mypy checks a user's script against each.
install-check:
	set -e; work=$$(mktemp -d); trap 'rm -rf $$work' EXIT; python3 -m pip wheel -q --no-deps -w $$work .; \
	for source in $$work/*.whl git+file://$(CURDIR); do \
		python3 -m venv --clear $$work/env; $$work/env/bin/pip install -q $$source; \
		if $$work/env/bin/pip show -q torch; then exit 1; fi; \
		(cd $$work && rm -rf out && env/bin/bayesguard demo --out out); \
		$$work/env/bin/pip install -q mypy; cp tests/project/user_script.py $$work; \
		(cd $$work && env/bin/mypy --ignore-missing-imports user_script.py); \
	done

$(BIN)/python:
	python3 -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/installed-test: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e ".[test]"
	touch $@

# Each lower bound in pyproject.toml becomes a pin. PyTorch stays at the version that the test extra pins.
$(OLDEST)/installed: pyproject.toml
	python3 -m venv --clear $(OLDEST)
	grep -oE '[a-z0-9-]+(\[[a-z]+\])?>=[0-9.]+' pyproject.toml | sed -E '/^torch>/d; s/\[.*\]//; s/>=/==/' > $(OLDEST)/constraints.txt
	$(OLDEST)/bin/pip install -q -c $(OLDEST)/constraints.txt -e ".[test]"
	touch $@
