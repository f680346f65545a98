# KEDA scales on consumer lag. Groups are named `<kafka.group>-<stage>`, and replicas beyond
# `kafka.partitions` would idle. kustomization.yaml fills in the brokers.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: slatewise-rerank
spec:
  scaleTargetRef: {name: slatewise-rerank}
  minReplicaCount: 2
  maxReplicaCount: 4
  triggers:
    - type: kafka
      metadata:
        bootstrapServers: from-settings
        consumerGroup: slatewise-rerank
        topic: candidates
        lagThreshold: "500"
---
# The group `slatewise-join` commits at its oldest open window, so it always lags by a window's worth.
# The router runs in the same process and commits as it reads: its lag is the real backlog.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: slatewise-join
spec:
  scaleTargetRef: {name: slatewise-join}
  minReplicaCount: 2
  maxReplicaCount: 4
  triggers:
    - type: kafka
      metadata:
        bootstrapServers: from-settings
        consumerGroup: slatewise-route
        topic: interactions
        lagThreshold: "20000"
