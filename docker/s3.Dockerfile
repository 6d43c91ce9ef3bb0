# The compose stack's S3 server: conda-forge's build of MinIO, which the tests use too.
# hadolint global ignore=DL3006
ARG MICROMAMBA_IMAGE=mambaorg/micromamba:2.3.2
FROM ${MICROMAMBA_IMAGE}

RUN micromamba install --yes --name base --override-channels --channel conda-forge minio-server=2025.01.20.14.49.07 \
    && micromamba clean --all --yes \
    && mkdir /tmp/data

ENV MINIO_UPDATE=off
ENV MINIO_BROWSER=off
CMD ["minio", "server", "/tmp/data", "--address", ":9000"]
