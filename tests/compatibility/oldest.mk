# An environment with the oldest releases that latentprep accepts, for test_oldest_airflow.py.
OLDEST_AIRFLOW := .tools/oldest-airflow/installed
OLDEST_PINS := tests/compatibility/oldest-airflow.txt
OLDEST_UV := .tools/uv/bin/uv
OLDEST_INSTALL = $(OLDEST_UV) pip install --quiet --python $(@D) --constraints $(OLDEST_PINS)

# Airflow goes in first, as it was installed on the day of 3.3.0. latentprep is then added to it, with the lowest
# version of each dependency that Airflow has not brought along. torch is several gigabytes, so it is linked from the
# main environment, and only its pure Python needs are installed.
$(OLDEST_AIRFLOW): $(OLDEST_PINS) tests/compatibility/oldest.mk pyproject.toml | setup $(OLDEST_UV)
	$(OLDEST_UV) venv --quiet --clear --python $(BIN)/python $(@D)
	$(OLDEST_INSTALL) --exclude-newer 2026-07-06T23:59:59Z "apache-airflow[amazon,celery,cncf-kubernetes,docker,postgres]"
	echo torch > $(@D)/linked.txt
	$(OLDEST_INSTALL) --resolution lowest-direct --excludes $(@D)/linked.txt "sympy>=1.13.3" "networkx>=3" \
	  --editable ".[encode,docker,kubernetes,celery]"
	ln -s $(addprefix $(abspath $(VENV))/lib/python*/site-packages/,torch torch-*.dist-info torchgen functorch) \
	  $(@D)/lib/python*/site-packages/
	touch $@

$(OLDEST_UV): | setup
	$(BIN)/pip install --quiet --upgrade --target .tools/uv uv==0.13.15
