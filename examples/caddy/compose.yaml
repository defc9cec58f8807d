# A shop and its store that sleep behind Caddy.
#
#   scripts/image
#   docker compose -f examples/caddy/compose.yaml up -d
#   curl -d 'one kettle' http://shop.localhost:8000/echo
name: demo

services:
  caddy:
    image: caddy:2
    ports: ["127.0.0.1:8000:80"]
    volumes: ["./Caddyfile:/etc/caddy/Caddyfile:ro"]

  wakeline:
    image: wakeline
    restart: unless-stopped
    # With this, it sees the connections that go around it even in an image that has no `cat`.
    pid: host
    environment:
      # Its port is not published, so only containers reach it. Caddy tells it who the client is.
      WAKELINE_TRUSTED_PROXIES: private
    volumes: ["${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock", "wakeline:/data"]

  shop:
    image: wakeline
    command: sample --name shop --port 8080
    depends_on: [store]
    labels:
      wakeline.enable: true
      wakeline.hosts: shop.localhost
      wakeline.idle: ${IDLE:-1m}

  store:
    image: wakeline
    command: sample --name store --port 8080
    labels:
      wakeline.enable: true
      wakeline.idle: 1s

volumes:
  wakeline:
