apiVersion: apps/v1
kind: Deployment
metadata:
  name: slatewise-serving
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app: slatewise-serving}
  template:
    metadata:
      labels: {app: slatewise-serving}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: serving
          image: tensorflow/serving:2.21.0
          args:
            - --model_config_file=/etc/serving/models.config
            # A client looks up the replicas again only when a connection ends.
            - --grpc_channel_arguments=grpc.max_connection_age_ms=60000
          ports:
            - {name: grpc, containerPort: 8500}
            - {name: rest, containerPort: 8501}
          startupProbe: {tcpSocket: {port: grpc}, periodSeconds: 2, failureThreshold: 90}
          livenessProbe: {httpGet: {path: /v1/models/slatewise, port: rest}, periodSeconds: 10, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /v1/models/slatewise/metadata, port: rest}, timeoutSeconds: 5}
          lifecycle:
            # Keeps answering while the pod leaves DNS.
            preStop: {exec: {command: [sleep, "10"]}}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {cpu: "2", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: workspace, mountPath: /models, subPath: models, readOnly: true}
            - {name: config, mountPath: /etc/serving}
      volumes:
        - {name: workspace, persistentVolumeClaim: {claimName: slatewise-workspace}}
        - {name: config, configMap: {name: slatewise-serving}}
---
# Headless, so that each worker sees every replica and takes them in turn.
apiVersion: v1
kind: Service
metadata:
  name: slatewise-serving
spec:
  clusterIP: None
  selector: {app: slatewise-serving}
  ports:
    - {name: grpc, port: 8500}
