# The server and its PostgreSQL, or with `docker compose up demo` a simulated fleet. See docs/deploy.md.
# Settings go in .env, beside this file: POSTGRES_PASSWORD, and any GPUWARD_ variable of the server's.
name: gpuward

x-password: &password ${POSTGRES_PASSWORD:?put a password of your own in .env, as docs/deploy.md shows}

x-postgres: &postgres
  image: postgres:18-trixie
  environment:
    POSTGRES_USER: gpuward
    POSTGRES_PASSWORD: *password
  shm_size: 256mb
  stop_grace_period: 1m
  # Over TCP, because while it sets itself up it already answers on its socket.
  healthcheck:
    test: [CMD, pg_isready, --host=127.0.0.1, --username=gpuward]
    interval: 5s
    start_period: 5m
  networks: [database]

x-gpuward: &gpuward
  build: .
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 20s
  # It speaks plain HTTP only behind a proxy.
  healthcheck:
    test:
      - CMD-SHELL
      - ready() { curl --fail --silent --insecure --noproxy '*' "$$1://127.0.0.1:$${GPUWARD_LISTEN##*:}/readyz"; };
        ready https || ready http
    interval: 10s
    timeout: 8s
    start_period: 5m
  networks: [default, database]

services:
  postgres:
    <<: *postgres
    # The settings that gpuward gives its private PostgreSQL. See docs/operations.md.
    command: postgres -c shared_buffers=384MB -c checkpoint_timeout=15min -c max_wal_size=4GB -c random_page_cost=1.1
    restart: unless-stopped
    volumes: ["database:/var/lib/postgresql"]

  server:
    <<: *gpuward
    command: [serve]
    restart: unless-stopped
    depends_on:
      postgres: {condition: service_healthy}
    env_file:
      - {path: .env, required: false}
    environment:
      GPUWARD_LISTEN: 0.0.0.0:8480
      GPUWARD_PUBLIC_URL: ${GPUWARD_PUBLIC_URL:-https://localhost:8480}
      GPUWARD_DATABASE_URL: postgres://gpuward@postgres/gpuward
      # Apart from the URL, so that it can hold any character.
      PGPASSWORD: *password
    ports: ["${PUBLISH:-127.0.0.1:8480}:8480"]

  demo-postgres:
    <<: *postgres
    profiles: [demo]
    volumes: ["demo-database:/var/lib/postgresql"]

  demo:
    <<: *gpuward
    profiles: [demo]
    command: [demo]
    depends_on:
      demo-postgres: {condition: service_healthy}
    environment:
      GPUWARD_LISTEN: 0.0.0.0:8480
      # Plain HTTP spares the browser's warning. The port is published on loopback only.
      GPUWARD_BEHIND_PROXY: "true"
      GPUWARD_PUBLIC_URL: http://localhost:8481
      GPUWARD_DATABASE_URL: postgres://gpuward@demo-postgres/gpuward
      GPUWARD_DATA_DIR: /var/lib/gpuward
      GPUWARD_HOSTS: ${GPUWARD_HOSTS:-64}
      PGPASSWORD: *password
    ports: ["127.0.0.1:8481:8480"]
    volumes: ["demo:/var/lib/gpuward"]

networks:
  database: {internal: true}

volumes:
  database:
  demo:
  demo-database:
