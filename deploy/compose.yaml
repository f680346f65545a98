# The whole stack on one machine. WORKSPACE is the directory that holds slatewise.toml, and OWNER its uid:gid.
name: slatewise

x-slatewise: &slatewise
  image: slatewise-worker
  build: {context: .., dockerfile: deploy/Dockerfile, target: worker}
  user: ${OWNER:-1000:1000}
  environment:
    SLATEWISE_KAFKA__BROKERS: kafka:19092
    SLATEWISE_FEATURES__REDIS: redis:6379
    SLATEWISE_MODEL__SERVER: serving:8500
  volumes:
    - ${WORKSPACE:?set WORKSPACE to the directory of slatewise.toml}:/workspace
    - kernels:/var/cache/slatewise
  cap_drop: [ALL]
  read_only: true
  tmpfs: [/tmp]

x-worker: &worker
  <<: *slatewise
  restart: unless-stopped
  stop_grace_period: 60s
  depends_on:
    topics: {condition: service_completed_successfully}
    redis: {condition: service_started}
    serving: {condition: service_started}
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9400/ready', timeout=3)"]
    interval: 10s
    start_period: 180s

services:
  kafka:
    image: ${KAFKA_IMAGE:-apache/kafka:4.4.0}
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INTERNAL://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INTERNAL://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 4
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    healthcheck:
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/9092"]
      interval: 3s
      start_period: 90s

  redis:
    image: ${REDIS_IMAGE:-redis:7.4.2}
    restart: unless-stopped
    command: [--appendonly, "yes"]
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis:/data"]

  serving:
    image: ${SERVING_IMAGE:-tensorflow/serving:2.21.0}
    restart: unless-stopped
    command: [--model_config_file=/etc/serving/models.config]
    ports: ["127.0.0.1:8500:8500"]
    volumes:
      - ${WORKSPACE}/models:/models:ro
      - ./serving:/etc/serving:ro

  topics:
    <<: *slatewise
    command: [topics]
    depends_on:
      kafka: {condition: service_healthy}

  rerank:
    <<: *worker
    command: [worker, rerank]

  join:
    <<: *worker
    command: [worker, join]

  learn:
    <<: *worker
    command: [worker, learn]

  # Any other command, with TensorFlow: docker compose run --rm slatewise train log.jsonl
  slatewise:
    <<: *slatewise
    image: slatewise-training
    build: {context: .., dockerfile: deploy/Dockerfile, target: training}
    profiles: [tools]
    depends_on: [redis]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      # Anyone on this machine may look, and nobody can log in.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/slatewise/dashboard.json
    volumes:
      - ./grafana/dashboard.json:/etc/slatewise/dashboard.json:ro
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro

volumes:
  kafka:
  redis:
  kernels:
  prometheus:
