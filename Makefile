# Every target sets up what it needs: a virtual environment and, on Debian or Ubuntu, system packages.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SHADER_DUMP := $(CURDIR)/build/shaders.log
IS_ROOT := $(filter 0,$(shell id -u))
APT := $(if $(IS_ROOT),,sudo) env DEBIAN_FRONTEND=noninteractive apt-get -qq
# A lesson's `!pip` and `!ortwgpu` must find this Python. Idle BLAS threads spin, and would spoil the timings.
LAB_ENVIRONMENT := env PATH="$(abspath $(BIN)):$$PATH" OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 ORT_DISABLE_TELEMETRY=1
PIP_INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --no-compile --editable
NEW_LAVAPIPE := $(abspath $(VENV))/lavapipe
HAS_MATRICES := $(BIN)/ortwgpu adapters --device dawn 2>/dev/null | grep -q "tensor cores"
# Tests and benchmarks start many processes, each of which would compile every library again.
unexport PYTHONDONTWRITEBYTECODE

# $(call apt_install,why,packages)
apt_install = { echo "$(1) Installing with apt-get: $(2)"; $(APT) update && $(APT) install -y --no-install-recommends $(2); }

.PHONY: help lab test lint types suite dawn-suite notebooks lesson-figures operators reference exhaustive bench versions ort-kernels adapter ort-adapter dawn-adapter browser screen
.NOTPARALLEL:

help:
	@sed -n 's/^\([a-z-]*\):.*## /make \1\t/p' Makefile | expand -t 22

lab: $(VENV)/.has-lab adapter ort-adapter ## open the lessons in JupyterLab
	@command -v npm >/dev/null && $(MAKE) --no-print-directory node_modules/.has-tools || \
		echo "Without npm there is no onnxruntime-web. All the rest works."
	$(BIN)/jupyter trust notebooks/*.ipynb
	$(BIN)/jupyter labextension disable @jupyterlab/apputils-extension:announcements
	$(LAB_ENVIRONMENT) jupyter lab $(if $(IS_ROOT),--allow-root) \
		--LabApp.default_url=/lab/tree/notebooks/01-quick-start.ipynb

# Lint, types and Dawn's tests take a core while the suite still waits for its system packages.
test: $(VENV)/.has-test node_modules/.has-tools ## lint, types and both suites; each runs even if another fails
	-@$(MAKE) --no-print-directory dawn-adapter
	@$(MAKE) --no-print-directory --keep-going lint types dawn-suite & checks=$$!; \
		$(MAKE) --no-print-directory suite; suite=$$?; \
		wait $$checks || { echo "Lint, types or dawn-suite failed: see above the suite's output."; exit 1; }; exit $$suite

lint: $(VENV)/.has-test node_modules/.has-tools ## ruff, on code, tests and notebooks, and eslint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	node_modules/.bin/eslint --max-warnings 0

types: $(VENV)/.has-test node_modules/.has-tools ## mypy and tsc, on the package
	$(BIN)/mypy
	node_modules/.bin/tsc

suite: $(VENV)/.has-test node_modules/.has-tools adapter browser screen ## pytest, then checks of every shader of the run; TESTS=path narrows it
	@mkdir -p build && rm -f "$(SHADER_DUMP)"
	ORT_WEBGPU_EP_SHADER_DUMP_FILE="$(SHADER_DUMP)" $(BIN)/pytest -q -n 2 --dist worksteal $(TESTS)
	$(BIN)/ortwgpu validate-shader-keys "$(SHADER_DUMP)"
	$(BIN)/python -m tests.devices.shaders_in_chromium "$(SHADER_DUMP)"

DAWN_TESTS := tests/dawn tests/devices/test_protocol.py tests/test_generate.py tests/graph/test_streamed_weights.py

dawn-suite: $(VENV)/.has-test dawn-adapter ## the Dawn device and its kernels; DAWN_TESTS=path runs any other tests on it
	@$(HAS_MATRICES) || export VK_DRIVER_FILES="$$(echo "$(NEW_LAVAPIPE)"/share/vulkan/icd.d/lvp_icd.*.json)"; \
		$(BIN)/pytest -q --dawn $(DAWN_TESTS)

notebooks: $(VENV)/.has-test adapter ## run the lessons, and save their outputs
	$(BIN)/python -m tests.notebooks.refresh

lesson-figures: $(VENV)/.has-test adapter ## on a real GPU: measure what lessons 5 and 6 show beside the reader's own plots
	$(BIN)/python notebooks/on_a_gpu.py

operators: $(VENV)/.has-test ## write docs/operators.md from the kernel registries
	$(BIN)/python -m tests.docs.operators

reference: $(VENV)/.has-test ## write docs/reference.md and the table of repair rules from the docstrings
	$(BIN)/python -m tests.docs.reference
	$(BIN)/python -m tests.docs.repair_rules

exhaustive: $(VENV)/.has-test node_modules/.has-tools adapter browser screen ## every case of the sweeps that the suite only samples
	$(BIN)/pytest -q -n 2 --dist worksteal --exhaustive --free-sizes $(TESTS)
	@$(MAKE) --no-print-directory dawn-suite DAWN_TESTS="--exhaustive --free-sizes $(DAWN_TESTS)"

ort-kernels: $(VENV)/.has-test ort-adapter ## ask ONNX Runtime's WebGPU plugin which kernels it has, and store the table
	$(BIN)/python -m tests.real.kernel_table

# An environment of its own: exporting the models takes PyTorch, and an older tokenizers than the lessons use.
bench: ## time models beside ONNX Runtime, and write the tables of docs/performance.md; MODELS=... times others
	@$(MAKE) --no-print-directory VENV=build/bench build/bench/.has-bench adapter
	build/bench/bin/python -m tests.benchmarks.bench $(MODELS)

versions: $(VENV)/.has-test adapter ## install and test with the oldest and the newest Python and dependencies
	$(BIN)/python -m tests.packaging.versions $(PYTHONS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=...")'
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || $(call apt_install,Python's venv module is missing.,python3-venv)
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-lab: pyproject.toml | $(BIN)/pip
	$(PIP_INSTALL) ".[lab,hub]"
	$(PIP_INSTALL) ".[ort]" || echo "The real ONNX Runtime's WebGPU provider did not install. Only lessons 9 and 13 need it."
	@touch $@

# uv installs these 150 packages five times as fast as pip.
$(VENV)/.has-test: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable ".[test]"
	@touch $@

$(VENV)/.has-bench: pyproject.toml | $(BIN)/pip
	$(PIP_INSTALL) ".[bench]"
	@touch $@

node_modules/.has-tools: package.json
	@command -v npm >/dev/null || $(call apt_install,Node.js checks the JavaScript.,nodejs npm)
	npm install --no-package-lock --no-audit --no-fund --loglevel=error
	@touch $@

adapter:
	@$(BIN)/ortwgpu adapters 2>/dev/null || { \
		$(call apt_install,There is no WebGPU adapter; Mesa's Vulkan drivers give one.,$(shell cat binder/apt.txt)); \
		$(BIN)/ortwgpu adapters; }

ort-adapter:
	@! $(BIN)/python -c 'import onnxruntime_ep_webgpu' 2>/dev/null || $(BIN)/ortwgpu adapters --runtime onnxruntime 2>/dev/null || { \
		$(call apt_install,The real ONNX Runtime refuses this driver; Chromium has one that it takes.,chromium-common); \
		$(BIN)/ortwgpu adapters --runtime onnxruntime || true; }

# Debian's lavapipe is too old for Dawn. conda-forge's plays a GPU with tensor cores, and the real ONNX Runtime finds it too.
dawn-adapter: $(VENV)/.has-test
	@[ -d "$(NEW_LAVAPIPE)" ] || $(HAS_MATRICES) || \
		micromamba create --yes --quiet --prefix "$(NEW_LAVAPIPE)" --override-channels --channel conda-forge "mesa-lavapipe>=26" || \
		{ echo "Dawn's tests need a GPU with tensor cores, or micromamba to install a lavapipe."; exit 1; }

browser:
	@{ { command -v chromium || command -v chromium-browser; } && $(BIN)/playwright --version; } >/dev/null 2>&1 || \
		$(call apt_install,Some tests look at JupyterLab in a browser.,chromium fonts-dejavu-core libatomic1)

screen:
	@[ "$$(uname)" != Linux ] || command -v Xvfb >/dev/null || \
		$(call apt_install,The lessons are tested as on a desktop.,xvfb)
