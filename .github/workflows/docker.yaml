name: docker

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test-docker:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install PyTorch without CUDA, which would not fit beside the images
        run: |
          python -m venv .venv
          .venv/bin/pip install --no-deps --index-url https://download.pytorch.org/whl/cpu torch==2.13.0
      - uses: mamba-org/setup-micromamba@v2
      - run: make test-docker BASES=real
