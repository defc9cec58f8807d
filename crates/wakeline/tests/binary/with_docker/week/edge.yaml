name: edge

services:
  traefik:
    image: traefik
    restart: unless-stopped
    command:
      - --entrypoints.web.address=:80
      - --global.checkNewVersion=false
      - --providers.providersThrottleDuration=100ms
      - --providers.docker.exposedByDefault=false
      - --providers.docker.network=edge
      - --providers.http.endpoint=http://wakeline:9080/v1/traefik
      - --providers.http.headers.Authorization=Bearer sesame
      - --providers.http.pollInterval=500ms
    ports: ["127.0.0.1:8000:80"]
    volumes: ["${DOCKER_SOCKET}:/var/run/docker.sock"]

  wakeline:
    image: wakeline
    restart: unless-stopped
    environment: {WAKELINE_TRAEFIK_TOKEN: sesame}
    volumes: ["${DOCKER_SOCKET}:/var/run/docker.sock", "wakeline:/data"]

networks:
  default: {name: edge}

volumes:
  wakeline:
