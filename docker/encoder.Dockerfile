# The encoders, with no Airflow. Build from the repository's root:
#   docker build -f docker/encoder.Dockerfile -t latentprep-encoder .
# PyTorch's wheels bring the CUDA libraries, so the host needs only a driver and the NVIDIA Container Toolkit.
# DEVICE is cuda (for driver 580 or later), cuda12 (for older drivers) or cpu.
ARG DEVICE=cuda

# From here to the line of dashes, airflow.Dockerfile is the same, so the two images share these layers.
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

# torch.compile needs a C++ compiler, and Triton builds a C module with it and Python's headers. Debian keeps only
# a package's newest version, so it is not pinned.
# A new volume takes the mode of its mount point, and a container may run as any user.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install --yes --no-install-recommends g++ && rm -r /var/lib/apt/lists/* \
    && install --directory --mode 1777 /cache /gpu-locks \
    && useradd --uid 1000 latentprep

# HOME and USER are for a user that /etc/passwd does not know. GKE mounts the driver at /usr/local/nvidia.
ENV HOME=/tmp \
    USER=latentprep \
    HF_HOME=/cache/1000 \
    TORCHINDUCTOR_CACHE_DIR=/cache/1000/compiled \
    LATENTPREP_GPU_LOCKS=/gpu-locks \
    PYTHONUNBUFFERED=1 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    PATH=$PATH:/usr/local/nvidia/bin
USER 1000:1000
WORKDIR /tmp
ENTRYPOINT ["latentprep"]

# Last, so that a change to the code repeats no other step.
COPY --from=source /installed /
