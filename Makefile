PYTHON ?= python3
PYTEST = OPENBLAS_NUM_THREADS=1 .venv/bin/pytest -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-quick lint bench clean

demo: .venv/installed
	.venv/bin/daskelm demo

test: .venv/installed-test
	$(PYTEST)

test-quick: .venv/installed-test
	$(PYTEST) -m "not slow"

lint: .venv/installed-lint
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

# The peers have an environment of their own, so that they never reach the tests.
bench: .venv-bench/installed
	.venv-bench/bin/python -m benchmarks.speed
	.venv-bench/bin/python -m benchmarks.limits
	.venv-bench/bin/python -m benchmarks.memory

clean:
	rm -rf .venv .venv-bench

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --editable .
	touch $@

# s3fs needs an older botocore than moto would get, and pip can take hours to find that out.
.venv/installed-test: .venv/installed
	.venv/bin/pip install --quiet --editable '.[s3]'
	.venv/bin/pip install --quiet "boto3==$$(.venv/bin/python -c 'import botocore as b; print(b.__version__)')"
	.venv/bin/pip install --quiet --editable '.[test]'
	touch $@

.venv/installed-lint: .venv/installed
	.venv/bin/pip install --quiet --editable '.[lint]'
	touch $@

.venv-bench/installed: pyproject.toml
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install --quiet --editable '.[bench]'
	touch $@
