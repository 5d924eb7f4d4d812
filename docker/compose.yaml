# A Prefect server on PostgreSQL, a worker and an S3 server. See docs/service.md.
#   cp docker/env.example docker/.env    # and fill it in
#   docker compose -f docker/compose.yaml up --build --detach

name: tokengraft

x-image: &image
  build:
    context: ..
    dockerfile: docker/Dockerfile
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:?set it in docker/.env}
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?set it in docker/.env}

x-client: &client
  <<: *s3-keys
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1
  PREFECT_API_URL: http://server:4200/api
  PREFECT_API_AUTH_STRING: &auth ${PREFECT_API_AUTH_STRING:?set it to user:password in docker/.env}
  TOKENGRAFT_STORE: s3://tokengraft/store

x-timing: &timing
  interval: 10s
  timeout: 10s
  retries: 3
  start_period: 3m

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_DB: prefect
      POSTGRES_PASSWORD: &database-password ${POSTGRES_PASSWORD:?set it in docker/.env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      <<: *timing
      # Over TCP, because the image first runs a server on a socket alone to set up the database.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=prefect]

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # Only the S3 gateway checks keys, so the parts behind it listen inside the container alone.
    command: >-
      server -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1
      -master.peers=none -master.telemetry=false -master.volumePreallocate=false -master.volumeSizeLimitMB=256
      -volume.max=0 -volume.preStopSeconds=0 -s3 -s3.ip.bind=0.0.0.0 -s3.port=8333 -s3.port.iceberg=0
    environment: *s3-keys
    ports: ["127.0.0.1:${S3_PORT:-8333}:8333"]
    volumes: ["s3:/data"]
    healthcheck:
      <<: *timing
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]

  server:
    <<: *image
    restart: unless-stopped
    command: python -m tokengraft.deployments.server 0.0.0.0 4200
    environment:
      PREFECT_SERVER_API_AUTH_STRING: *auth
      PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS: http://127.0.0.1:${PREFECT_PORT:-4200}
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_DATABASE_DRIVER: postgresql+asyncpg
      PREFECT_SERVER_DATABASE_HOST: postgres
      PREFECT_SERVER_DATABASE_PORT: "5432"
      PREFECT_SERVER_DATABASE_NAME: prefect
      PREFECT_SERVER_DATABASE_USER: prefect
      PREFECT_SERVER_DATABASE_PASSWORD: *database-password
    ports: ["127.0.0.1:${PREFECT_PORT:-4200}:4200"]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *timing
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:4200/api/ready')"]

  # Runs once at each start: makes the bucket, the work pool and the blank forms, where they are missing.
  setup:
    <<: *image
    command:
      - sh
      - -c
      - >-
        python -c "import s3fs; s3fs.S3FileSystem().makedirs('tokengraft', exist_ok=True)"
        && tokenizer deploy --distill-pool gpu
    environment: *client
    depends_on:
      s3: {condition: service_healthy}
      server: {condition: service_healthy}

  worker: &worker
    <<: *image
    restart: unless-stopped
    command: prefect worker start --pool tokengraft --type process --limit 2 --install-policy never --with-healthcheck
    environment:
      <<: *client
      HF_TOKEN: ${HF_TOKEN:-}
      PREFECT_WORKER_QUERY_SECONDS: "2"
      PREFECT_WORKER_WEBSERVER_HOST: 127.0.0.1
      PREFECT_WORKER_WEBSERVER_PORT: "8081"
    volumes: ["worker:/home/tokengraft"] # downloads from the hub
    depends_on:
      setup: {condition: service_completed_successfully}
    healthcheck:
      <<: *timing
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8081/health')"]

  # Takes the distillations. It needs the NVIDIA Container Toolkit, and starts only with `--profile gpu`.
  gpu-worker:
    <<: *worker
    profiles: [gpu]
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args: {EXTRAS: "[torch]"}
    command: prefect worker start --pool gpu --type process --limit 1 --install-policy never --with-healthcheck
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

volumes:
  postgres:
  s3:
  worker:
