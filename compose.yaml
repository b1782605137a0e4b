# A fleet on one machine. It needs two secrets, which have no defaults:
#
#   printf 'REDIS_PASSWORD=%s\nHEADRACE_UI_TOKEN=%s\n' $(openssl rand -hex 24) $(openssl rand -hex 24) > .env
#   docker compose up --scale worker=4

x-environment: &environment
  HEADRACE_APP: ${HEADRACE_APP:-examples/complexity.py}
  HEADRACE_URL: redis://:${REDIS_PASSWORD:?put a random hex string in .env, as the top of compose.yaml shows}@redis:6379
  HEADRACE_HISTORY: ${HEADRACE_HISTORY:-}
  HEADRACE_HISTORY_KEY: ${HEADRACE_HISTORY_KEY:-}

x-headrace: &headrace
  build: .
  init: true
  restart: unless-stopped
  environment: *environment
  depends_on:
    redis:
      condition: service_healthy
  healthcheck: &healthcheck
    # The service touches this file each second, while all its processes serve and Redis answers.
    test: [CMD-SHELL, "find /tmp/healthy -newermt '10 seconds ago' | grep -q ."]
    interval: 5s
    timeout: 3s
    retries: 3
    start_period: 20s

services:
  redis:
    image: redis:8
    restart: unless-stopped
    command:
      - redis-server
      - --appendonly
      - "yes"
      - --appendfsync
      - always
      - --maxmemory-policy
      - noeviction
      - --requirepass
      - ${REDIS_PASSWORD:?put a random hex string in .env, as the top of compose.yaml shows}
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    ports:
      - 127.0.0.1:${REDIS_PORT:-6379}:6379
    volumes:
      - redis:/data
    healthcheck:
      <<: *healthcheck
      test: [CMD-SHELL, "redis-cli -p 6379 ping | grep -q PONG"]
      interval: 2s

  # Optional: docs/history.md shows how to turn it on. It refuses to start without a password.
  postgres:
    image: postgres:17
    profiles: [history]
    restart: unless-stopped
    environment:
      POSTGRES_USER: headrace
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      <<: *healthcheck
      test: [CMD, pg_isready, --username, headrace]

  scheduler:
    <<: *headrace
    command: [headrace, scheduler, --health-file, /tmp/healthy]

  worker:
    <<: *headrace
    command: [headrace, worker, --processes, "1", --threads, "8", --health-file, /tmp/healthy]
    # Running attempts get this long to finish. Those that don't are lost, and run again elsewhere.
    stop_grace_period: 1m

  dashboard:
    <<: *headrace
    command: [headrace, ui, --host, 0.0.0.0, --port, "8642"]
    environment:
      <<: *environment
      HEADRACE_UI_TOKEN: ${HEADRACE_UI_TOKEN:?put a random hex string in .env, as the top of compose.yaml shows}
    ports:
      - 127.0.0.1:${DASHBOARD_PORT:-8642}:8642
    healthcheck:
      <<: *healthcheck
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8642/healthz')"]

volumes:
  postgres:
  redis:
