# Airflow with Celery, an S3 server and a GPU worker, on one host. `make stack` writes the .env file and starts it.
# To use a mirror, set PYTHON_IMAGE, POSTGRES_IMAGE, REDIS_IMAGE, MICROMAMBA_IMAGE, TORCH_CPU_INDEX or TORCH_CUDA12_INDEX.
name: ${STACK:-latentprep}

# The same for both images, so that they share PyTorch. One with no value here keeps the Dockerfiles' default.
x-build-arguments: &build-arguments
  DEVICE: ${DEVICE:-cuda}
  PYTHON_IMAGE:
  TORCH_CPU_INDEX:
  TORCH_CUDA12_INDEX:

x-airflow: &airflow
  image: latentprep-airflow:${TAG:-latest}
  pull_policy: never
  init: true
  restart: unless-stopped
  user: ${HOST_USER:?run docker/write_env.py}
  environment: &environment
    LATENTPREP_DATASETS: ${DATA:?}
    AWS_EC2_METADATA_DISABLED:
    AIRFLOW__API__SECRET_KEY: ${API_SECRET:?}
    AIRFLOW__API_AUTH__JWT_SECRET: ${JWT_SECRET:?}
    AIRFLOW__CELERY__BROKER_URL: redis://:${REDIS_PASSWORD:?}@redis:6379/0
    AIRFLOW__CELERY__RESULT_BACKEND: db+postgresql://airflow:${POSTGRES_PASSWORD:?}@postgres:5432/airflow
    AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://api-server:8080/execution/
    AIRFLOW__CORE__EXECUTOR: CeleryExecutor
    AIRFLOW__CORE__FERNET_KEY: ${FERNET_KEY:?}
    AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS: admin:admin
    AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg2://airflow:${POSTGRES_PASSWORD:?}@postgres:5432/airflow
  volumes:
    - &logs logs:/airflow/logs
    # Under the host's own path, since the host's engine resolves the mounts of the encoders' containers.
    - &data { type: bind, source: "${DATA:?}", target: "${DATA:?}" }
  depends_on: &ready
    init: { condition: service_completed_successfully }
    redis: { condition: service_healthy }

x-s3-access: &s3-access
  AIRFLOW_CONN_STORE: >-
    {"conn_type": "aws", "login": "latentprep", "password": "${S3_PASSWORD:?}",
    "extra": {"endpoint_url": "http://s3:9000", "region_name": "us-east-1"}}

# The checks import no Airflow, which would take seconds of a core each time.
x-health: &health
  interval: 10s
  timeout: 30s
  start_period: 10m

# Asks the API server whether the part that HEALTH_OF names has a heartbeat.
x-part-health: &part-health
  <<: *health
  test:
    - CMD
    - python
    - -Sc
    - |
      import json, os, urllib.request
      health = json.load(urllib.request.urlopen("http://api-server:8080/api/v2/monitor/health"))
      assert health[os.environ["HEALTH_OF"]]["status"] == "healthy"

x-worker-health: &worker-health
  <<: *health
  interval: 20s
  test:
    - CMD-SHELL
    - CELERY_BROKER_URL=$$AIRFLOW__CELERY__BROKER_URL celery inspect ping --timeout 10 --destination celery@$$HEALTH_OF

services:
  postgres:
    image: ${POSTGRES_IMAGE:-postgres:18.0-bookworm}
    restart: unless-stopped
    environment:
      POSTGRES_USER: airflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes: [postgres:/var/lib/postgresql]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, airflow]
      interval: 3s
      retries: 40

  redis:
    image: ${REDIS_IMAGE:-redis:8.2.1-bookworm}
    restart: unless-stopped
    user: redis
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?}
    command: [sh, -c, 'echo "requirepass $$REDISCLI_AUTH" > /tmp/redis.conf && exec redis-server /tmp/redis.conf']
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 3s
      retries: 40

  s3:
    image: latentprep-s3:${TAG:-latest}
    build: { context: .., dockerfile: docker/s3.Dockerfile, args: [MICROMAMBA_IMAGE] }
    pull_policy: never
    restart: unless-stopped
    environment:
      MINIO_ROOT_USER: latentprep
      MINIO_ROOT_PASSWORD: ${S3_PASSWORD:?}
    networks: [default, encoders]
    ports: ["127.0.0.1:${S3_PORT:-9000}:9000"]
    volumes: [s3:/tmp/data]
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/9000"]
      interval: 3s
      retries: 40

  init:
    <<: *airflow
    build: { context: .., dockerfile: docker/airflow.Dockerfile, args: *build-arguments }
    restart: "no"
    environment:
      <<: *environment
      AWS_ACCESS_KEY_ID: latentprep
      AWS_SECRET_ACCESS_KEY: ${S3_PASSWORD:?}
      AWS_ENDPOINT_URL: http://s3:9000
    command:
      - sh
      - -ec
      - |
        airflow db migrate
        python -c "
        import boto3, contextlib
        s3 = boto3.client('s3')
        with contextlib.suppress(s3.exceptions.BucketAlreadyOwnedByYou):
            s3.create_bucket(Bucket='datasets')"
    depends_on:
      postgres: { condition: service_healthy }
      s3: { condition: service_healthy }

  # Its pages read the datasets' stores, so it has the connection too.
  api-server:
    <<: *airflow
    environment:
      <<: [*environment, *s3-access]
      HEALTH_OF: metadatabase
      ADMIN_PASSWORD: ${ADMIN_PASSWORD:?}
    command:
      - sh
      - -ec
      - |
        printf '{"admin": "%s"}' "$$ADMIN_PASSWORD" > "$$AIRFLOW_HOME/simple_auth_manager_passwords.json.generated"
        exec airflow api-server
    ports: ["127.0.0.1:${AIRFLOW_PORT:-8080}:8080"]
    healthcheck: *part-health

  scheduler:
    <<: *airflow
    environment:
      <<: *environment
      HEALTH_OF: scheduler
      # How long a dead worker's task waits for its retry. It is Airflow's default unless it is set outside.
      AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT:
    command: [airflow, scheduler, --skip-serve-logs]
    healthcheck: *part-health

  dag-processor:
    <<: *airflow
    environment:
      <<: *environment
      HEALTH_OF: dag_processor
    command: [airflow, dag-processor]
    healthcheck: *part-health

  cpu-worker:
    <<: *airflow
    environment:
      <<: [*environment, *s3-access]
      HEALTH_OF: cpu
    command: [airflow, celery, worker, --skip-serve-logs, --queues, default, --concurrency, "4", --celery-hostname, cpu]
    healthcheck: *worker-health

  # Starts one encoder container for each task. The socket gives it, and so any task on its queue, root on the host.
  gpu-worker:
    <<: *airflow
    environment:
      <<: [*environment, *s3-access]
      LATENTPREP_DOCKER_NETWORK: ${STACK:-latentprep}-encoders
      HEALTH_OF: gpu
    command:
      [airflow, celery, worker, --skip-serve-logs, --queues, gpu, --concurrency, "${GPUS:?}", --celery-hostname, gpu]
    healthcheck: *worker-health
    group_add: ["${DOCKER_GROUP:?}"]
    volumes:
      - *logs
      - *data
      - { type: bind, source: "${DOCKER_SOCKET:?}", target: /var/run/docker.sock }
    depends_on:
      <<: *ready
      encoder: { condition: service_completed_successfully }

  # Builds the encoder image, and fails at once if a container cannot use a GPU.
  encoder:
    image: latentprep-encoder:${TAG:-latest}
    build: { context: .., dockerfile: docker/encoder.Dockerfile, args: *build-arguments }
    pull_policy: never
    network_mode: none
    entrypoint: [python, -c, "import torch; print(torch.cuda.get_device_name())"]
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: all, capabilities: [gpu] }]

networks:
  # What encoder containers join. It reaches S3, and not the database or the broker.
  encoders:
    name: ${STACK:-latentprep}-encoders

volumes:
  logs:
  postgres:
  s3:
