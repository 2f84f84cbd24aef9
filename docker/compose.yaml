# Put TOKENTRIAGE_SECRET_KEY, POSTGRES_PASSWORD (letters and digits) and your provider keys in docker/.env.
name: tokentriage

x-product: &product
  build:
    context: ..
    dockerfile: docker/Dockerfile
  restart: unless-stopped
  init: true
  env_file:
    - path: .env
      required: false
  environment:
    TOKENTRIAGE_DATABASE_URL: postgresql://tokentriage:${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}@postgres/tokentriage
    TOKENTRIAGE_REDIS_URL: redis://redis:6379/0
    TOKENTRIAGE_SECRET_KEY: ${TOKENTRIAGE_SECRET_KEY:?set TOKENTRIAGE_SECRET_KEY}
  depends_on:
    postgres:
      condition: service_healthy
    redis:
      condition: service_healthy

services:
  web:
    <<: *product
    command: [serve, --host, 0.0.0.0, --no-celery]
    ports:
      - 127.0.0.1:8080:8080
    volumes:
      - web:/data
    # Longer than TOKENTRIAGE_SHUTDOWN_SECONDS, so that streams finish and their rows are loaded.
    stop_grace_period: 75s
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8080/readyz')"]
      interval: 10s
      start_period: 60s

  worker:
    <<: *product
    command: [worker]

  beat:
    <<: *product
    command: [beat]

  postgres:
    image: pgvector/pgvector:pg18
    restart: unless-stopped
    environment:
      POSTGRES_USER: tokentriage
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    command: [postgres, -c, shared_buffers=256MB, -c, log_min_error_statement=panic, -c, log_error_verbosity=terse]
    shm_size: 1gb
    volumes:
      - postgres:/var/lib/postgresql
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, tokentriage]
      interval: 5s

  redis:
    image: valkey/valkey:9
    restart: unless-stopped
    command: [valkey-server, --save, "", --maxmemory, 1gb, --maxmemory-policy, volatile-lru]
    healthcheck:
      test: [CMD, valkey-cli, ping]
      interval: 5s

volumes:
  web:
  postgres:
