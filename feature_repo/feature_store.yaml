project: slatewise
provider: local
registry: data/registry.db
entity_key_serialization_version: 3
offline_store:
  type: duckdb
# For Redis, use `type: redis` and `connection_string: host:6379,password=${REDIS_PASSWORD}`.
online_store:
  type: sqlite
  path: data/online.db
