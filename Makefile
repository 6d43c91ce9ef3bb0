PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
FASTVIDEO := .tools/fastvideo
DIFFSYNTH := .tools/diffsynth
PROGRAMS := .tools/bin/ffmpeg
export PATH := $(CURDIR)/.tools/bin:$(PATH)

# cuda, cuda12 for a driver older than 580, or cpu.
export DEVICE ?= cuda
DATA ?= latentprep-data
DOCKER_SOCKET ?= /var/run/docker.sock
ENV_FILE ?= docker/.env
COMPOSE := docker compose --env-file "$(ENV_FILE)" --file docker/compose.yaml \
  $(if $(filter cpu,$(DEVICE)),--file docker/compose.cpu.yaml)

.PHONY: demo up images stack stack-down test test-services test-docker benchmark lint setup programs requirements

demo: setup
	$(BIN)/latentprep demo

up: setup
	$(BIN)/latentprep up

# The encoder's comes first, so that Airflow's finds the layers that they share in the cache.
images:
	@docker compose version > /dev/null 2>&1 || { \
	  echo "The stack needs Docker with its compose plugin, version 2.24 or later, and 'docker compose' is not here."; \
	  echo "See https://docs.docker.com/compose/install/linux/. The old docker-compose 1 will not do."; exit 1; } >&2
	$(PYTHON) docker/write_env.py "$(ENV_FILE)" "$(DATA)" "$(DOCKER_SOCKET)"
	$(COMPOSE) build encoder
	$(COMPOSE) build init s3

stack: images
	$(COMPOSE) up --detach --wait
	@echo "Airflow is ready at http://$$($(COMPOSE) port api-server 8080)." \
	  "The user is admin, with ADMIN_PASSWORD from $(ENV_FILE)."

stack-down:
	$(COMPOSE) down

include tests/compatibility/oldest.mk

# Needs nothing but pip packages.
test: setup $(FASTVIDEO) $(DIFFSYNTH)
	$(BIN)/pytest -n 2 --dist worksteal -m "not services and not engine"

# Needs micromamba, Chromium and the Hugging Face hub.
# There are more workers than CI has cores, since these tests often wait for a server.
test-services: setup $(PROGRAMS) $(OLDEST_AIRFLOW)
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder -m "services and not engine"

# Needs a Docker engine. .ci/with-images says what else, and what BASES and DEVICE choose.
test-docker: setup $(PROGRAMS)
	DOCKER_SOCKET="$(DOCKER_SOCKET)" .ci/with-images $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder -m engine

benchmark: setup
	$(BIN)/python -m benchmarks.encoders

lint: setup
	$(BIN)/pip check
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/mypy examples
	$(BIN)/lint-imports
	$(BIN)/hadolint docker/*.Dockerfile .ci/stand-ins/Dockerfile

setup: $(VENV)/installed

$(VENV)/installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --requirement requirements.txt
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@

# Only its data loader is used, so its many dependencies are left out.
$(FASTVIDEO): | setup
	$(BIN)/pip install --quiet --no-deps --target $@ fastvideo==0.2.1

$(DIFFSYNTH): tests/support/diffsynth.txt | setup
	rm -rf $@
	$(BIN)/pip install --quiet --no-deps --target $@ --requirement $<

# The servers and tools that tests start.
programs: $(PROGRAMS)

$(PROGRAMS):
	micromamba create --yes --quiet --prefix "$(CURDIR)/.tools/conda" --override-channels --channel conda-forge \
	  minio-server etcd kubernetes-server docker-compose actionlint ffmpeg
	mkdir -p .tools/bin
	cd .tools/bin && ln -sf $(addprefix ../conda/bin/,minio etcd kube-apiserver docker-compose actionlint ffmpeg) .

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
