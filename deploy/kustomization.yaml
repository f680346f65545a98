# kubectl apply -k deploy. Kafka, Redis, KEDA and the claim `slatewise-workspace` are yours to provide.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - kubernetes/workers.yaml
  - kubernetes/serving.yaml
  - kubernetes/scaling.yaml

patches:
  - path: kubernetes/worker-pod.yaml
    target: {kind: Deployment, labelSelector: app=slatewise-worker}

images:
  - {name: slatewise-worker, newName: registry.example.com/slatewise-worker, newTag: 0.1.0}

configMapGenerator:
  - name: slatewise
    literals:
      - SLATEWISE_KAFKA__BROKERS=kafka.default.svc:9092
      - SLATEWISE_FEATURES__REDIS=redis:6379
      - SLATEWISE_MODEL__SERVER=dns:///slatewise-serving:8500
  - name: slatewise-serving
    files: [serving/models.config]

replacements:
  - source: {kind: ConfigMap, name: slatewise, fieldPath: data.SLATEWISE_KAFKA__BROKERS}
    targets:
      - select: {kind: ScaledObject}
        fieldPaths: [spec.triggers.0.metadata.bootstrapServers]
