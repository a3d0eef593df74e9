# docs/deployment.md says how to start this. Its variables come from deploy/.env.
name: agenthost

x-agenthost: &agenthost
  build:
    context: ..
    dockerfile: deploy/Dockerfile
    args:
      EXTRAS: ${EXTRAS:-}
  # Passes on the rest of the file too, such as a model's key or more AGENTHOST_ settings.
  env_file: .env
  environment:
    AGENTHOST_AGENTS: ${AGENTHOST_AGENTS:?Name the file or module that registers your agents}
    AGENTHOST_SECRET_KEY: ${AGENTHOST_SECRET_KEY:?Make one with openssl rand -hex 32}
    DATABASE_URL: postgresql://agenthost:${DATABASE_PASSWORD:?Make one with openssl rand -hex 32}@postgres/agenthost
    AGENTHOST_LEDGER_URL: postgresql://agenthost:${DATABASE_PASSWORD}@ledger/agenthost
    CELERY_BROKER_URL: redis://redis/0
    # This machine's proxy arrives from the gateway of the network below. With "*", a client could name itself.
    FORWARDED_ALLOW_IPS: 172.29.88.1
  volumes:
    - ${AGENTS_DIR:-../examples}:/agents:ro
  restart: unless-stopped
  # Longer than AGENTHOST_DRAIN_SECONDS.
  stop_grace_period: 35s
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_started}

services:
  migrate:
    <<: *agenthost
    command: [migrate]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}
      ledger: {condition: service_healthy}

  web:
    <<: *agenthost
    command: [serve, --no-worker, --host, 0.0.0.0, --workers, "2"]
    ports: ["127.0.0.1:8088:8088"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8088/readiness')"]
      interval: 10s

  worker:
    <<: *agenthost
    command: [worker]

  beat:
    <<: *agenthost
    command: [beat]

  postgres: &postgres
    image: postgres:17
    environment:
      # The image insists on one. create-role.sql takes it away again.
      POSTGRES_PASSWORD: ${DATABASE_PASSWORD}
      DATABASE_PASSWORD: ${DATABASE_PASSWORD}
    volumes:
      - database:/var/lib/postgresql/data
      - ./create-role.sql:/docker-entrypoint-initdb.d/create-role.sql:ro
    restart: unless-stopped
    healthcheck:
      # Over TCP, since the server that runs the first script listens only on its socket.
      test: [CMD, pg_isready, -h, 127.0.0.1]
      interval: 2s
      retries: 30

  # A server and a volume of its own, so that no restore of the one above can take it back too.
  ledger:
    <<: *postgres
    volumes:
      - ledger:/var/lib/postgresql/data
      - ./create-role.sql:/docker-entrypoint-initdb.d/create-role.sql:ro

  redis:
    image: redis:7
    # Nothing is lost with its messages, so it keeps no file.
    command: [redis-server, --save, ""]
    restart: unless-stopped

networks:
  default:
    ipam:
      config:
        - {subnet: 172.29.88.0/24, gateway: 172.29.88.1}

volumes:
  database:
  ledger:
