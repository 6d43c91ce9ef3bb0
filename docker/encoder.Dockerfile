# The encoders, with no Airflow. Build from the repository's root:
#   docker build -f docker/encoder.Dockerfile -t latentprep-encoder .
# PyTorch's wheels bring the CUDA libraries, so the host needs only a driver and the NVIDIA Container Toolkit.
# With --build-arg DEVICE=cpu the image is several gigabytes smaller, and has no CUDA.
FROM python:3.11.13-slim-bookworm

# torch.compile needs a compiler, for Triton too. Debian keeps only a package's newest version, so it is not pinned.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install --yes --no-install-recommends g++ && rm -r /var/lib/apt/lists/*

# The dependencies come first, so that a change to the code does not install them again.
ARG DEVICE=cuda
RUN if [ "$DEVICE" = cpu ]; then \
      pip install --no-cache-dir --no-deps --index-url https://download.pytorch.org/whl/cpu torch==2.13.0; \
    fi
COPY docker/encoder-requirements.txt /src/
RUN pip install --no-cache-dir --requirement /src/encoder-requirements.txt

COPY . /src
# A new volume takes the mode of its mount point, and a container may run as any user.
RUN pip install --no-cache-dir --no-deps /src \
    && install --directory --mode 1777 /cache /gpu-locks \
    && useradd --uid 1000 latentprep

# HOME and USER, for a user that /etc/passwd does not know.
ENV HOME=/tmp
ENV USER=latentprep
ENV HF_HOME=/cache/1000
ENV TORCHINDUCTOR_CACHE_DIR=/cache/1000/compiled
ENV LATENTPREP_GPU_LOCKS=/gpu-locks
ENV PYTHONUNBUFFERED=1
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000:1000
WORKDIR /tmp
ENTRYPOINT ["latentprep"]
