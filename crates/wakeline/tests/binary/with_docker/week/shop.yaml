# The image is empty, and the programs are this machine's own.
name: shop

x-machine: &machine
  image: empty
  working_dir: /app
  environment: &environment
    PATH: ${POSTGRESQL}:${PYTHON}/bin:/usr/bin:/bin
    PGHOST: db
    PGUSER: shop
    PGDATABASE: postgres
    PYTHONDONTWRITEBYTECODE: 1
  volumes:
    - /usr:/usr:ro
    - /bin:/bin:ro
    - /lib:/lib:ro
    - /etc/passwd:/etc/passwd:ro
    - ${PYTHON}:${PYTHON}:ro
    - ${PYTHON_LIBRARY}:${PYTHON_LIBRARY}:ro
    - .:/app:ro
    - data:/tmp

x-app: &app
  <<: *machine
  environment: {<<: *environment, VERSION: "${VERSION}"}
  depends_on:
    db: {condition: service_healthy}
    redis: {condition: service_started}
    migrate: {condition: service_completed_successfully}

services:
  web:
    <<: *app
    command: gunicorn --bind 0.0.0.0:8000 shop:serve
    expose: [8000]
    networks: [default, edge]
    labels:
      wakeline.enable: true
      wakeline.idle: 2s
      traefik.enable: true
      traefik.http.routers.shop.rule: Host(`shop.test`)

  worker:
    <<: *app
    command: rq worker --url redis://redis
    # An idle worker waits up to a minute for one of its own threads.
    stop_grace_period: 3s
    labels:
      wakeline.enable: true
      wakeline.idle: 3s
      wakeline.poll: 500ms
      wakeline.triggers.tasks.type: redis
      wakeline.triggers.tasks.address: redis:6379
      wakeline.triggers.tasks.listName: rq:queue:default

  migrate:
    <<: *app
    command: python -c 'import shop; shop.migrate()'
    depends_on:
      db: {condition: service_healthy}

  db:
    <<: *machine
    user: "65534"
    working_dir: /
    command: >-
      sh -c '[ -e /tmp/db ] || { initdb -D /tmp/db -U shop -A trust --no-sync &&
      echo host all all all trust >> /tmp/db/pg_hba.conf; };
      exec postgres -D /tmp/db -h 0.0.0.0 -k /tmp -F'
    stop_signal: SIGINT
    expose: [5432]
    healthcheck: {test: pg_isready -h 127.0.0.1, interval: 1s, retries: 120}
    labels: {wakeline.enable: true, wakeline.idle: 5s}

  redis:
    <<: *machine
    restart: unless-stopped
    command: redis-server --protected-mode no --save ''
    networks: [default, edge]

networks:
  edge: {external: true}

volumes:
  data:
