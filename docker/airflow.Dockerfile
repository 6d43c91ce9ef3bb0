# Airflow with latentprep's DAGs, for every part of a deployment. Build from the repository's root:
#   docker build -f docker/airflow.Dockerfile -t latentprep-airflow .
# Its PyTorch has no CUDA: it plans, assembles and checks, and leaves the encoders to their own containers.
FROM python:3.11.13-slim-bookworm

RUN pip install --no-cache-dir --no-deps --index-url https://download.pytorch.org/whl/cpu torch==2.13.0
COPY docker/airflow-requirements.txt /src/
RUN pip install --no-cache-dir --requirement /src/airflow-requirements.txt

COPY . /src
RUN pip install --no-cache-dir --no-deps /src \
    && install --directory --mode 1777 /airflow /airflow/logs \
    && install -D --mode 644 /src/dags/latentprep_dags/datasets.py /dags/latentprep_datasets.py \
    && useradd --uid 1000 airflow

# HOME and USER, for a user that /etc/passwd does not know.
ENV HOME=/airflow
ENV USER=airflow
ENV AIRFLOW_HOME=/airflow
ENV AIRFLOW__CORE__DAGS_FOLDER=/dags
ENV AIRFLOW__CORE__LOAD_EXAMPLES=false
USER 1000:1000
WORKDIR /airflow
CMD ["airflow", "version"]
