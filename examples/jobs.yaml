# One job for each message, and two standing by. With redis-server running:
#   redis-cli rpush work a:5s b:5s c:5s d:5s
workloads:
  solver:
    kind: job
    run:
      command: [wakeline, sample, --redis, "127.0.0.1:6379", --once]
      busy: /busy
      timeout: 1h
    scale: {min: 2, max: 20, poll: 1s}
    triggers:
      - {type: redis, address: "127.0.0.1:6379", listName: work, listLength: 1}
