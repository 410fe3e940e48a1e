# A Hub with PostgreSQL on one server, behind a proxy on that server that ends TLS.
name: ara

services:
  hub:
    build:
      context: ../..
      dockerfile: packaging/container/Containerfile
    command: [--allow-http, --public-url, "${PUBLIC_URL:?set it to the address of the proxy}"]
    environment:
      ARA_DATABASE_URL: postgres://ara:${POSTGRES_PASSWORD}@postgres/ara
    ports: ["127.0.0.1:7420:7420"]
    # The key that encrypts secrets, and the first admin's login.
    volumes: [hub:/var/lib/ara]
    networks: [default, database]
    depends_on:
      postgres:
        condition: service_healthy
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:7420/readyz"]
      interval: 10s
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    ulimits:
      nofile: 65536

  postgres:
    image: postgres:19
    environment:
      POSTGRES_USER: ara
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to the output of openssl rand -hex 24}
    volumes: [postgres:/var/lib/postgresql]
    networks: [database]
    healthcheck:
      # Over TCP, since the socket already answers while the image is still setting the database up.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, ara]
      interval: 2s
      retries: 30
    restart: unless-stopped

networks:
  database:
    internal: true

volumes:
  hub:
  postgres:
