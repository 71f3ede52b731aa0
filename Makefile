PYTHON ?= python3
# Stages call `python`, so the environment must come first on the path.
RUN = PATH="$(CURDIR)/.venv/bin:$$PATH"

.PHONY: repro test lint benchmark

repro: .venv/installed
	$(RUN) dvc repro

test: .venv/installed-dev
	$(RUN) pytest -n 2 --dist loadgroup

lint: .venv/installed-dev
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) lint-imports

benchmark: .venv/installed-peers
	$(RUN) python benchmarks/run.py $(ARGS)

.venv/installed: requirements.txt pyproject.toml
	test -x .venv/bin/python || $(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet -r requirements.txt
	.venv/bin/python -m pip install --quiet --no-deps --editable .
	touch $@

.venv/installed-dev: requirements-dev.txt .venv/installed
	.venv/bin/python -m pip install --quiet -r requirements-dev.txt
	touch $@

# torchattacks asks for torchvision and an old requests, and the attacks timed here use neither.
.venv/installed-peers: benchmarks/requirements.txt .venv/installed-dev
	.venv/bin/python -m pip install --quiet --no-deps -r benchmarks/requirements.txt
	touch $@
