# The latentprep command with its encoders, and no Airflow. Build from the repository's root:
#   docker build -f docker/encoder.Dockerfile -t latentprep-encoder .
# PyTorch's wheels bring the CUDA libraries, so the host needs only a driver and the NVIDIA container toolkit.
FROM python:3.11-slim-bookworm

WORKDIR /src
COPY . .
RUN pip install --no-cache-dir --constraint requirements.txt ".[encode]" \
    && useradd --create-home --uid 1000 latentprep

USER 1000
WORKDIR /home/latentprep
ENTRYPOINT ["latentprep"]
