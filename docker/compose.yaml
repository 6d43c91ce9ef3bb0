# Airflow with Celery, an S3 server and a GPU worker, on one host. `make stack` writes the .env file and starts it.
name: ${STACK:-latentprep}

x-airflow: &airflow
  image: latentprep-airflow
  pull_policy: never
  init: true
  restart: unless-stopped
  user: ${HOST_USER:?run docker/write_env.py}
  environment: &environment
    LATENTPREP_DATASETS: ${DATA:?}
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

services:
  postgres:
    image: postgres:18.0-bookworm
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
    image: redis:8.2.1-bookworm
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
    image: latentprep-s3
    build: { context: .., dockerfile: docker/s3.Dockerfile }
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
    build: { context: .., dockerfile: docker/airflow.Dockerfile }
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

  api-server:
    <<: *airflow
    environment:
      <<: *environment
      ADMIN_PASSWORD: ${ADMIN_PASSWORD:?}
    command:
      - sh
      - -ec
      - |
        printf '{"admin": "%s"}' "$$ADMIN_PASSWORD" > "$$AIRFLOW_HOME/simple_auth_manager_passwords.json.generated"
        exec airflow api-server
    ports: ["127.0.0.1:${AIRFLOW_PORT:-8080}:8080"]

  scheduler:
    <<: *airflow
    command: [airflow, scheduler, --skip-serve-logs]

  dag-processor:
    <<: *airflow
    command: [airflow, dag-processor]

  cpu-worker:
    <<: *airflow
    environment:
      <<: [*environment, *s3-access]
    command: [airflow, celery, worker, --skip-serve-logs, --queues, default, --concurrency, "4", --celery-hostname, cpu]

  # Starts one encoder container for each task. The socket gives it, and so any task on its queue, root on the host.
  gpu-worker:
    <<: *airflow
    environment:
      <<: [*environment, *s3-access]
      LATENTPREP_DOCKER_NETWORK: ${STACK:-latentprep}-encoders
    command:
      [airflow, celery, worker, --skip-serve-logs, --queues, gpu, --concurrency, "${GPUS:?}", --celery-hostname, gpu]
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
    image: latentprep-encoder
    build: { context: .., dockerfile: docker/encoder.Dockerfile }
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
