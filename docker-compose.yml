# Secrets come from .env and have no defaults. docs/compose.md shows how to make them.
name: pullarm

x-pullarm: &pullarm
  build: .
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-daemon: &daemon
  restart: unless-stopped
  logging:
    driver: local # rotates, unlike the default

services:
  pullarm:
    <<: [*pullarm, *daemon]
    environment:
      PULLARM_REDIS_URL: redis://:${REDIS_PASSWORD:?set it in .env, see docs/compose.md}@redis:6379
      PULLARM_ADMIN_KEY: ${PULLARM_ADMIN_KEY:?set it in .env, see docs/compose.md}
      PULLARM_SERVE_KEY: ${PULLARM_SERVE_KEY:-}
      PULLARM_READ_KEY: ${PROMETHEUS_KEY:?set it in .env, see docs/compose.md},${PULLARM_READ_KEY:-}
      PULLARM_WORKERS: ${PULLARM_WORKERS:-2}
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["pullarm:/data"]
    stop_grace_period: 30s # requests get 10 s to drain, then the event log is written
    depends_on:
      redis: { condition: service_healthy }

  redis:
    <<: *daemon
    image: redis:8-alpine
    command:
      - redis-server
      - /etc/redis/redis.conf
      - --maxmemory
      - ${REDIS_MEMORY:-1gb}
      - --requirepass
      - ${REDIS_PASSWORD:?}
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?}
    volumes:
      - ./deploy/redis.conf:/etc/redis/redis.conf:ro
      - redis:/data
    healthcheck:
      test: ["CMD-SHELL", "redis-cli ping | grep -q PONG"] # it exits with 0 while loading, too
      interval: 2s
      start_period: 5m

  prometheus:
    <<: *daemon
    image: prom/prometheus:v3.16.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=60d # a test lasts 28 days by default
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      # One by one, because the key is written into the same directory.
      - ./deploy/prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/prometheus/targets.yml:/etc/prometheus/targets.yml:ro
      - ./deploy/prometheus/rules:/etc/prometheus/rules:ro
      - prometheus:/prometheus
    secrets:
      - { source: prometheus_key, target: /etc/prometheus/read_key }

  grafana:
    <<: *daemon
    image: grafana/grafana:13.2.3
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in .env, see docs/compose.md}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/pullarm.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      PROMETHEUS_URL: http://prometheus:9090
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/grafana:/etc/grafana/provisioning:ro
      - grafana:/var/lib/grafana

  demo:
    <<: *pullarm
    profiles: [demo]
    command: [demo, --url, "http://pullarm:8000", --forever]
    environment:
      PULLARM_ADMIN_KEY: ${PULLARM_ADMIN_KEY:?}
    healthcheck: { disable: true }
    depends_on:
      pullarm: { condition: service_healthy }

secrets:
  prometheus_key: { environment: PROMETHEUS_KEY }

volumes:
  pullarm:
  redis:
  prometheus:
  grafana:
