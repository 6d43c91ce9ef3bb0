PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
FASTVIDEO := .tools/fastvideo
# What the encoder's Dockerfile installs, for the stand-in Docker engine.
ENCODER_PACKAGES := .tools/encoder-packages
export PATH := $(CURDIR)/.tools/bin:$(PATH)

DEVICE ?= cuda
DATA ?= latentprep-data
DOCKER_SOCKET ?= /var/run/docker.sock
COMPOSE := docker compose --file docker/compose.yaml $(if $(filter cpu,$(DEVICE)),--file docker/compose.cpu.yaml)

.PHONY: demo up stack stack-down test test-services test-docker benchmark lint setup requirements

demo: setup
	$(BIN)/latentprep demo

up: setup
	$(BIN)/latentprep up

stack:
	$(PYTHON) docker/write_env.py docker/.env "$(DATA)" "$(DOCKER_SOCKET)"
	$(COMPOSE) build
	$(COMPOSE) up --detach
	@echo "Airflow is starting at http://127.0.0.1:8080. The user is admin, with ADMIN_PASSWORD from docker/.env."

stack-down:
	$(COMPOSE) down

# Needs nothing but pip packages.
test: setup $(FASTVIDEO)
	$(BIN)/pytest -n 2 --dist worksteal -m "not services and not engine"

# Needs the programs that .ci/run installs, on the PATH or in .tools/bin, and the Hugging Face hub.
# There are more workers than CI has cores, since these tests often wait for a server.
test-services: setup $(ENCODER_PACKAGES)
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder -m services

# Needs a Docker engine with the compose plugin. It replaces the images latentprep-airflow, -encoder and -s3.
test-docker: setup
	LATENTPREP_TEST_SOCKET="$(DOCKER_SOCKET)" LATENTPREP_TEST_DEVICE=$(if $(wildcard /dev/nvidia0),$(DEVICE),cpu) \
	  $(BIN)/pytest -m engine

benchmark: setup
	$(BIN)/python -m benchmarks.encoders

lint: setup
	$(BIN)/pip check
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/mypy examples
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

$(ENCODER_PACKAGES): docker/encoder-requirements.txt | setup
	rm -rf $@ $@.new
	$(BIN)/pip install --quiet --target $@.new --requirement $<
	mv $@.new $@

# Pins what pyproject.toml's ranges give today, and each image's share of that. PyTorch pins its own CUDA libraries,
# which differ by platform.
requirements:
	$(call pin,dev,requirements.txt,torch==2.13.0)
	$(call pin,encode,docker/encoder-requirements.txt,--constraint requirements.txt)
	$(call pin,encode$(,)docker$(,)kubernetes$(,)celery,docker/airflow-requirements.txt,--constraint requirements.txt)
	rm -r .tools/resolve

, := ,
define pin
$(PYTHON) -m venv --clear .tools/resolve
.tools/resolve/bin/pip install --quiet $(3) ".[$(1)]"
{ echo "# latentprep[$(1)]. \`make requirements\` writes this file."; \
  .tools/resolve/bin/pip freeze --exclude latentprep | sed -E '/^(nvidia-|cuda-|triton=)/d; s/\+cpu$$//'; } > $(2)
endef
