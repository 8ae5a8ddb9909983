# Copy .env.example to .env and fill it in, then: docker compose up --build --detach
name: errand

x-errand: &errand
  build:
    context: ..
    dockerfile: deploy/Dockerfile
    args:
      ERRAND_UID: ${ERRAND_UID:-1000}
      ERRAND_GID: ${ERRAND_GID:-1000}
  environment:
    DATABASE_URL: postgres://errand:${ERRAND_DB_PASSWORD:?set it in deploy/.env, from `openssl rand -hex 32`}@postgres/errand
    ERRAND_KEY: ${ERRAND_KEY:?set it in deploy/.env, from `openssl rand -hex 32`, and keep a copy}
    ERRAND_TOKEN: ${ERRAND_TOKEN:?set it in deploy/.env, from `openssl rand -hex 32`}
    ERRAND_ALLOW_HOSTS: ${ERRAND_ALLOW_HOSTS:-}
    ERRAND_TIMEZONE: ${ERRAND_TIMEZONE:-UTC}
    ERRAND_LISTEN: 0.0.0.0:7878
  depends_on:
    postgres: { condition: service_healthy }
  healthcheck:
    test: [CMD, curl, --fail, --silent, --show-error, --noproxy, "*", "http://127.0.0.1:7878/readyz"]
    interval: 10s
    timeout: 5s
    start_period: 30s
  # Reaps the processes that subprocess skills leave behind.
  init: true
  # A worker drains for 25 s, and may take 10 s more to hand its runs back.
  stop_grace_period: 45s
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  postgres:
    image: postgres:17-bookworm
    # Each Errand process opens up to 10 connections.
    command: [postgres, -c, max_connections=200]
    environment:
      POSTGRES_USER: errand
      POSTGRES_DB: errand
      POSTGRES_PASSWORD: ${ERRAND_DB_PASSWORD:?set it in deploy/.env, from `openssl rand -hex 32`}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the image's first-time set-up already answers on the socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=errand]
      interval: 5s
      timeout: 5s
      start_period: 60s
    shm_size: 256mb
    stop_grace_period: 45s
    restart: unless-stopped

  server:
    <<: *errand
    command: [server]
    ports:
      - 127.0.0.1:${ERRAND_PORT:-7878}:7878

  scheduler:
    <<: *errand
    command: [scheduler]
    # Its host's name goes into the audit log, and into runs that have a path as an input.
    hostname: scheduler
    # The variables that skills declare. The scheduler seals them, so no other service needs them.
    env_file:
      - { path: .env, required: false }
    volumes:
      # Holds the id under which it owns the connectors, and the audit chain's head.
      - scheduler-home:/var/lib/errand
      - type: bind
        source: ${ERRAND_CONNECTORS:?set it in deploy/.env to an existing folder for your connectors}
        target: /var/lib/errand/connectors
        bind: { create_host_path: false }

  worker:
    <<: *errand
    command: [worker]
    deploy:
      replicas: ${ERRAND_WORKERS:-2}

volumes:
  postgres:
  scheduler-home:
