# A shop and its store that sleep behind Traefik, with Traefik's basicAuth still in force.
#
#   scripts/image
#   export WAKELINE_TRAEFIK_TOKEN=$(openssl rand -hex 24)
#   docker compose -f examples/traefik/compose.yaml up -d
#   curl -u guest:sesame http://shop.localhost:8000
name: demo

services:
  traefik:
    image: traefik:v3
    command:
      - --entrypoints.web.address=:80
      - --providers.docker.exposedByDefault=false
      # These two are all that Traefik needs for Wakeline.
      - --providers.http.endpoint=http://wakeline:9080/v1/traefik
      - --providers.http.headers.Authorization=Bearer ${WAKELINE_TRAEFIK_TOKEN:?}
    ports: ["127.0.0.1:8000:80"]
    volumes: ["${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock"]

  wakeline:
    image: wakeline
    restart: unless-stopped
    # With this, it sees the connections that go around it even in an image that has no `cat`.
    pid: host
    environment:
      # It can read Traefik's document, and do nothing else.
      WAKELINE_TRAEFIK_TOKEN: ${WAKELINE_TRAEFIK_TOKEN:?}
    volumes: ["${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock", "wakeline:/data"]

  shop:
    image: wakeline
    command: sample --name shop --port 8080
    depends_on: [store]
    labels:
      wakeline.enable: true
      wakeline.idle: ${IDLE:-1m}
      traefik.enable: true
      traefik.http.routers.shop.rule: Host(`shop.localhost`)
      traefik.http.routers.shop.middlewares: staff
      traefik.http.middlewares.staff.basicauth.users: guest:$$apr1$$wakeline$$R6b6ADGEDngiIncZdNmmw/

  store:
    image: wakeline
    command: sample --name store --port 8080
    labels:
      wakeline.enable: true
      wakeline.idle: 1s

volumes:
  wakeline:
