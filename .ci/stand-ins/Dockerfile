# Stand-ins for the stack's base images, one stage for each. ./build makes the Debian image and then these.
# hadolint global ignore=DL3006,DL3008,DL3066
ARG DEBIAN=latentprep-stand-in-debian

FROM ${DEBIAN} AS micromamba
ENV MAMBA_ROOT_PREFIX=/opt/conda \
    PATH=/opt/conda/bin:/usr/local/bin:/usr/sbin:/usr/bin \
    LANG=C.UTF-8 \
    SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt \
    CONDA_SSL_VERIFY=/etc/ssl/certs/ca-certificates.crt \
    PIP_CERT=/etc/ssl/certs/ca-certificates.crt

FROM ${DEBIAN} AS redis
WORKDIR /data
RUN apt-get update && apt-get install --yes --no-install-recommends redis-server \
    && rm -r /var/lib/apt/lists/* && chown redis /data

FROM ${DEBIAN} AS postgres
ENV PATH=/usr/lib/postgresql/15/bin:/usr/sbin:/usr/bin PGDATA=/var/lib/postgresql/data
RUN apt-get update && apt-get install --yes --no-install-recommends postgresql-15 && rm -r /var/lib/apt/lists/*
COPY start-postgres /
USER postgres
CMD ["/start-postgres"]

# It has conda-forge's CPU build of PyTorch, which pip then leaves alone, so PyTorch's own index is not needed.
# That build needs conda's libstdc++. A library that is imported earlier would load Debian's older one, which the
# loader's search path would otherwise find first.
FROM micromamba AS python
RUN micromamba install --yes --quiet --name base --override-channels --channel conda-forge \
      python=3.11 pip pytorch-cpu=2.13.0 \
    && rm -r /opt/conda/pkgs \
    && mkdir /opt/newer && ln -s /opt/conda/lib/libstdc++.so.6 /opt/newer/ \
    && echo /opt/newer > /etc/ld.so.conf.d/00-newer.conf && ldconfig
