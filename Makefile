# Each target first sets up .venv and builds what has changed.
PYTHON ?= python3
BIN := .venv/bin
MODELS ?= benchmarks/models
NATIVE := $(shell find ge_native include build_support -type f \
	\( -name '*.pyx' -o -name '*.pxd' -o -name '*.c' -o -name '*.h' -o -name '*.py' \))

export ORT_DISABLE_TELEMETRY := 1

.PHONY: demo test test-cuda sanitize lint bench models clean

demo: .venv/built
	$(BIN)/ge demo

test: .venv/with-test
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 8 --dist loadfile

# On a card, with cuBLASLt and cuDNN. Opening the driver first keeps the mock from standing in.
test-cuda: .venv/with-test .venv/with-cuda
	$(BIN)/python -c 'import ge.rt; ge.rt.open_driver("cuda")'
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 8 -k "cuda or card"

# It builds under build/sanitize, and so needs the build's own requirements.
sanitize: .venv/with-test .venv/with-sanitize
	$(BIN)/python -m build_support.sanitize

lint: .venv/with-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	PATH="$(CURDIR)/$(BIN):$$PATH" cython-lint ge_native
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/with-bench models
	$(BIN)/python -m pytest benchmarks -s --benchmark-columns=median,iqr,rounds
	$(BIN)/python -m benchmarks.arenas $(MODELS)
	$(BIN)/python -m benchmarks.compare $(MODELS)

# PyTorch is large and only exports the models, so it gets an environment of its own.
models: .venv-models/ready
	.venv-models/bin/python benchmarks/make_models.py $(MODELS)

clean:
	rm -rf .venv .venv-models build dist *.egg-info
	find ge_native -name '*.so' -delete

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/built: .venv/pyvenv.cfg pyproject.toml setup.py $(NATIVE)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	$(BIN)/python -m compileall -q ge ge_native
	touch $@

.venv/with-%: pyproject.toml | .venv/built
	$(BIN)/python -m pip install --quiet --disable-pip-version-check $$($(BIN)/python -c \
		'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"]["$*"])')
	$(BIN)/python -m pip uninstall --quiet --yes openvino-telemetry 2>/dev/null
	touch $@

.venv-models/ready: benchmarks/model-requirements.txt
	$(PYTHON) -m venv .venv-models
	.venv-models/bin/python -m pip install --quiet --disable-pip-version-check -r $<
	touch $@
