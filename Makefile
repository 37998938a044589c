PYTHON ?= python3
BIN := .venv/bin
export ORT_DISABLE_TELEMETRY := 1
# Tests run two at a time, and threads within them would only fight over the cores.
test test-all test-newest test-real-models test-sweeps: export OMP_NUM_THREADS := 1

.PHONY: demo test test-all test-consumers test-newest test-real-models test-sweeps lint bench schemas

demo: .venv/.demo
	$(BIN)/python -m exporter --checkpoint examples/cartpole/run/checkpoint --output out/cartpole.onnx \
		--expect examples/cartpole/run/samples.npz --require samples
	$(BIN)/python examples/cartpole/play.py out/cartpole.onnx

# The quick suite: `make test` runs these where no framework is installed, and `make test-all` runs the rest.
QUICK_TESTS := tests/ir tests/release tests/test_stored_cases.py \
	tests/builder/test_naming.py tests/builder/test_portable.py tests/builder/test_storage.py \
	tests/builder/test_sums.py tests/builder/test_windows.py tests/builder/test_writing.py \
	tests/checks/test_kernels.py tests/checks/test_large_models.py tests/checks/test_mutations.py \
	tests/commands/test_verify_and_compare.py tests/commands/test_verify_claims.py \
	tests/commands/test_verify_sources.py tests/spec/test_version_3.py
QUICK := .venv/quick

# Many tests start Python anew, and without bytecode each would compile all that it imports.
test: export PYTHONDONTWRITEBYTECODE :=
test: $(QUICK)/.done
	$(QUICK)/bin/python tools/check_no_frameworks.py
	$(QUICK)/bin/python -m pytest -n 2 --dist worksteal $(QUICK_TESTS)

# A file stays on one worker, since its tests share what they have built. Those with most tests start first.
test-all: .venv/.dev
	$(BIN)/python -m pytest -n 2 --dist loadfile $(QUICK_TESTS:%=--ignore=%)

# Needs Chromium and npm on the PATH.
test-consumers: .venv/.dev .venv/old-runtime/.done .venv/engines/.done examples/web/node_modules \
		tests/data/azurite/node_modules
	$(BIN)/python -m pytest -m consumer tests/consumers

# Downloads ResNet-50 and MiniLM from huggingface.co, once.
test-real-models: .venv/.dev
	$(BIN)/python -m pytest -n 2 -m real_model tests/real_models

# Tracing on a newer Python, with the newest frameworks that pip finds for it:
#   make test-newest NEWEST_PYTHON=python3.14
# A torch that this Python has already is kept, which spares the download of a CUDA build.
NEWEST_PYTHON ?= python3
NEWEST := .venv/newest
NEWEST_TESTS := tests/live/test_versions.py tests/live/test_blame.py tests/live/code/test_lifting.py \
	tests/live/tracing/test_torch_sizes.py tests/graphs/jax/test_loops.py \
	tests/live/tracing/test_torch_objects.py::test_an_untidy_object_is_left_as_it_was \
	tests/graphs/jax/test_open_sizes.py::test_flax_cells_at_any_length \
	tests/graphs/jax/test_table.py::test_the_cases_reach_every_entry \
	tests/graphs/jax/test_table.py::test_an_activation_is_one_term

test-newest: $(NEWEST)/.done
	$(NEWEST)/bin/python -m pytest $(NEWEST_TESTS)

# Each folder of tests/sweeps has its trainer's packages laid over .venv, since their releases conflict.
SWEEPS := $(patsubst tests/sweeps/%/requirements.txt,%,$(wildcard tests/sweeps/*/requirements.txt))

test-sweeps: $(SWEEPS:%=sweep-%)

sweep-%: .venv/.dev .venv/sweeps/%/.done
	PYTHONPATH=$(CURDIR)/.venv/sweeps/$* $(BIN)/python -m pytest tests/sweeps/$*

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict exporter adapters
	$(BIN)/python tools/check_imports.py

bench: .venv/.dev
	$(BIN)/python -m benchmarks $(ARGS)

schemas: .venv/.dev
	$(BIN)/python -m tests.schemas

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.demo: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[demo]"
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

$(QUICK)/.done: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet --no-compile --editable ".[test]"
	touch $@

# onnxruntime 1.15.1, of June 2023, is what Godot RL Agents ships. It has wheels for Python 3.11 and older.
.venv/old-runtime/.done: | $(BIN)/python
	$(PYTHON) -m venv .venv/old-runtime
	.venv/old-runtime/bin/python -m pip install --quiet onnxruntime==1.15.1 "numpy<2"
	touch $@

$(NEWEST)/.done: pyproject.toml
	$(NEWEST_PYTHON) -m venv --clear --system-site-packages $(@D)
	$(@D)/bin/python -m pip install --quiet --no-compile --editable ".[torch,jax,keras]" \
		equinox hypothesis pytest
	touch $@

# OpenVINO, OpenCV and tract. Their dependencies are left out, as one of them reports each import.
.venv/engines/.done: tests/consumers/requirements.txt | $(BIN)/python
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet --no-deps --requirement $<
	touch $@

.PRECIOUS: .venv/sweeps/%/.done
.venv/sweeps/%/.done: tests/sweeps/%/requirements.txt | $(BIN)/python
	rm -rf $(@D)
	$(BIN)/python -m pip install --quiet --no-deps --ignore-requires-python --target $(@D) --requirement $<
	touch $@

%/node_modules: %/package.json
	cd $* && npm install --no-audit --no-fund --no-package-lock --ignore-scripts
	touch $@
