# The sample shop on RQ, with PostgreSQL and Mailpit:
#
#   export SECRET_KEY=$(openssl rand -hex 32) OFFICE_PASSWORD=choose-one
#   docker compose up --build
#
# The shop is at http://localhost:8000, and the mail it sends at http://localhost:8025.
name: slow-kettle

x-shop: &shop
  build: .
  init: true
  restart: unless-stopped
  environment:
    SECRET_KEY: ${SECRET_KEY:?set it to a long random string}
    OFFICE_PASSWORD: ${OFFICE_PASSWORD:-}
    SHOP_URL: http://localhost:8000
    DATABASE_URL: postgresql+psycopg://shop:shop@postgres/shop
    QUEUE_CONNECTION: ${QUEUE_CONNECTION:-redis}
    QUEUE_REDIS_URL: redis://redis:6379/0
    MAIL_SERVER: mailpit
    MAIL_PORT: "1025"
  depends_on:
    tables: { condition: service_completed_successfully }
    redis: { condition: service_healthy }
    mailpit: { condition: service_healthy }

services:
  tables:
    <<: *shop
    command: [sh, -c, "flask init-db && flask queue migrate"]
    restart: "no"
    depends_on:
      postgres: { condition: service_healthy }
      redis: { condition: service_healthy }

  web:
    <<: *shop
    ports: ["127.0.0.1:8000:8000"]
    stop_grace_period: 35s # Gunicorn gives a request 30 s to finish.
    healthcheck:
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8000')"]
      interval: 15s
      timeout: 5s

  worker:
    <<: *shop
    command: [flask, queue, work, --processes=2]
    stop_grace_period: 630s # Above the longest job's timeout: the monthly report's 600 s.
    healthcheck:
      test: [CMD, flask, queue, health, --local]
      interval: 30s
      timeout: 15s
      start_period: 15s

  redis:
    image: redis:7-alpine
    # Redis holds jobs here, so it must write each to disk and never evict one.
    command: [redis-server, --appendonly, "yes", --appendfsync, always, --maxmemory-policy, noeviction]
    restart: unless-stopped
    volumes: [redis:/data]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s

  postgres:
    image: postgres:17-alpine
    restart: unless-stopped
    environment: { POSTGRES_USER: shop, POSTGRES_PASSWORD: shop }
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      # Over TCP, because the server that runs during the first set-up answers on the socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=shop]
      interval: 5s

  mailpit:
    image: axllent/mailpit:v1.30
    restart: unless-stopped
    environment: { MP_DATABASE: /data/mailpit.db }
    ports: ["127.0.0.1:8025:8025"]
    volumes: [mailpit:/data]
    healthcheck:
      test: [CMD, /mailpit, readyz]
      interval: 5s

volumes:
  mailpit:
  postgres:
  redis:
