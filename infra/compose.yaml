# A Prefect server on PostgreSQL, an S3 store, and workers. docs/deploying.md says how to start it.
name: prefect-evals

x-client: &client
  PREFECT_API_URL: http://server:4200/api
  PREFECT_API_AUTH_STRING: admin:${PREFECT_PASSWORD:?Set it in infra/.env}
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_ACCESS_KEY_ID: evals
  AWS_SECRET_ACCESS_KEY: ${S3_PASSWORD:?Set it in infra/.env}
  HF_TOKEN:

x-worker: &worker
  environment: *client
  volumes: ["cache:/home/evals/.cache"]
  restart: unless-stopped
  depends_on:
    setup: {condition: service_completed_successfully}

services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set it in infra/.env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck: {test: [CMD, pg_isready, -h, 127.0.0.1, -U, prefect], interval: 5s, retries: 24}
    restart: unless-stopped

  s3:
    image: chrislusf/seaweedfs:4.18
    # Only its S3 interface asks for credentials, so its other parts listen on loopback.
    command: >-
      server -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.volumeSizeLimitMB=1024
      -volume.max=0 -s3 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0
    environment:
      AWS_ACCESS_KEY_ID: evals
      AWS_SECRET_ACCESS_KEY: ${S3_PASSWORD:?Set it in infra/.env}
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["s3:/data"]
    healthcheck: {test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"], interval: 5s, retries: 24}
    restart: unless-stopped

  server:
    build: {context: .., dockerfile: infra/Dockerfile, target: control}
    command: prefect server start --host 0.0.0.0
    environment:
      PREFECT_SERVER_API_AUTH_STRING: admin:${PREFECT_PASSWORD:?Set it in infra/.env}
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect@postgres/prefect
      PGPASSWORD: ${POSTGRES_PASSWORD:?Set it in infra/.env}
      # In memory, a restart would lose the lease by which a scheduled run holds its deployment's one slot.
      PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE: prefect.server.concurrency.lease_storage.filesystem
      PREFECT_SERVER_UI_API_URL: http://127.0.0.1:4200/api
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /home/evals/ui
    ports: ["127.0.0.1:4200:4200"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4200/api/health')"]
      interval: 5s
      retries: 60
    restart: unless-stopped
    depends_on:
      postgres: {condition: service_healthy}

  setup:
    build: {context: .., dockerfile: infra/Dockerfile, target: control}
    environment: *client
    command:
      - sh
      - -ec
      - |
        python -c "import s3fs; s3fs.S3FileSystem().makedirs('evals', exist_ok=True)"
        for pool in control cpu gpu npu; do
          prefect work-pool inspect $$pool > /dev/null || prefect --no-prompt work-pool create $$pool --type process
        done
        prefect-evals deploy --pool control --lane-pool cpu --lane-pool gpu --lane-pool npu
    depends_on:
      server: {condition: service_healthy}
      s3: {condition: service_healthy}

  control:
    <<: *worker
    build: {context: .., dockerfile: infra/Dockerfile, target: control}
    command: prefect worker start --pool control

  cpu:
    <<: *worker
    build: {context: .., dockerfile: infra/Dockerfile, target: openvino}
    command: prefect worker start --pool cpu --limit 1

  gpu:
    <<: *worker
    profiles: [gpu]
    build: {context: .., dockerfile: infra/Dockerfile, target: vllm}
    command: prefect worker start --pool gpu --limit ${GPUS:-1}
    shm_size: 16g
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

  npu:
    <<: *worker
    profiles: [npu]
    build: {context: .., dockerfile: infra/Dockerfile, target: openvino}
    command: prefect worker start --pool npu --limit 1
    devices: ["/dev/accel/accel0"]
    group_add: ["${RENDER_GROUP:-992}"]

volumes:
  postgres:
  s3:
  cache:
