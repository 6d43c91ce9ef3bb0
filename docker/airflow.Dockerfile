# Airflow with latentprep's DAGs, for every part of a deployment. Build from the repository's root:
#   docker build -f docker/airflow.Dockerfile -t latentprep-airflow .
# It plans, assembles and checks on the CPU. With the encoder image's DEVICE, the two share one PyTorch.
ARG DEVICE=cpu

# From here to the line of dashes, encoder.Dockerfile is the same, so the two images share these layers.
# hadolint global ignore=DL3006
ARG PYTHON_IMAGE=python:3.11.13-slim-bookworm

FROM ${PYTHON_IMAGE} AS source
RUN pip install --no-cache-dir hatchling==1.27.0
COPY . /src
RUN pip install --no-cache-dir --no-deps --no-build-isolation --root /installed /src

FROM ${PYTHON_IMAGE}
ARG DEVICE TORCH_CPU_INDEX=https://download.pytorch.org/whl/cpu TORCH_CUDA12_INDEX=https://download.pytorch.org/whl/cu126
RUN case "$DEVICE" in \
      cuda) pip install --no-cache-dir torch==2.13.0 ;; \
      cuda12) pip install --no-cache-dir --index-url "$TORCH_CUDA12_INDEX" torch==2.13.0 ;; \
      cpu) pip install --no-cache-dir --no-deps --index-url "$TORCH_CPU_INDEX" torch==2.13.0 ;; \
      *) echo "DEVICE must be cuda, cuda12 or cpu." >&2 && exit 1 ;; \
    esac
COPY docker/encoder-requirements.txt /requirements/
RUN pip install --no-cache-dir --requirement /requirements/encoder-requirements.txt
# ----------------------------------------------------------------------------------------------------------------

COPY docker/airflow-requirements.txt /requirements/
RUN pip install --no-cache-dir --requirement /requirements/airflow-requirements.txt \
    && install --directory --mode 1777 /airflow /airflow/logs \
    && useradd --uid 1000 airflow
COPY dags/latentprep_dags/datasets.py /dags/latentprep_datasets.py

# HOME and USER are for a user that /etc/passwd does not know.
ENV HOME=/airflow \
    USER=airflow \
    AIRFLOW_HOME=/airflow \
    AIRFLOW__CORE__DAGS_FOLDER=/dags \
    AIRFLOW__CORE__LOAD_EXAMPLES=false
USER 1000:1000
WORKDIR /airflow
CMD ["airflow", "version"]

# Last, so that a change to the code repeats no other step.
COPY --from=source /installed /
