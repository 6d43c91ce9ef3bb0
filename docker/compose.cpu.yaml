# For a host with no GPU: `make stack DEVICE=cpu`. Dataset files then need `gpus: 0` in their runner.
services:
  init:
    build:
      args: { DEVICE: cpu }
  encoder:
    build:
      args: { DEVICE: cpu }
    entrypoint: [latentprep, --help]
    deploy: !reset null
