PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
FASTVIDEO := .tools/fastvideo

.PHONY: demo up test test-services lint setup requirements

demo: setup
	$(BIN)/latentprep demo

up: setup
	$(BIN)/latentprep up

# Needs nothing but pip packages.
test: setup $(FASTVIDEO)
	$(BIN)/pytest -n 2 -m "not services"

# Needs `minio` on the PATH or in .tools/bin, and the Hugging Face hub.
test-services: setup
	PATH="$(CURDIR)/.tools/bin:$$PATH" $(BIN)/pytest -n 2 -m services

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/hadolint docker/*.Dockerfile

setup: $(VENV)/installed

$(VENV)/installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --requirement requirements.txt
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@

# Only its data loader is used, so its many dependencies are left out.
$(FASTVIDEO): | setup
	$(BIN)/pip install --quiet --no-deps --target $@ fastvideo==0.2.1

# Pins what pyproject.toml's ranges give today. PyTorch pins its own CUDA libraries, which differ by platform.
requirements:
	$(PYTHON) -m venv --clear .tools/resolve
	.tools/resolve/bin/pip install --quiet torch==2.13.0 ".[dev]"
	{ echo "# Every package of the demo and the tests. \`make requirements\` writes this file."; \
	  .tools/resolve/bin/pip freeze --exclude latentprep | sed -E '/^(nvidia-|cuda-|triton=)/d; s/\+cpu$$//'; \
	} > requirements.txt
	rm -r .tools/resolve
