# scaling.yaml sets the replicas of rerank and join.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: slatewise-rerank
  labels: {app: slatewise-worker}
spec:
  selector:
    matchLabels: {app: slatewise-worker, role: rerank}
  template:
    metadata:
      labels: {app: slatewise-worker, role: rerank}
    spec:
      containers:
        - name: worker
          args: [worker, rerank]
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {cpu: "2", memory: 2Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: slatewise-join
  labels: {app: slatewise-worker}
spec:
  selector:
    matchLabels: {app: slatewise-worker, role: join}
  template:
    metadata:
      labels: {app: slatewise-worker, role: join}
    spec:
      containers:
        - name: worker
          args: [worker, join]
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {cpu: "2", memory: 4Gi}
---
# One learner writes; the other stands by.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: slatewise-learn
  labels: {app: slatewise-worker}
spec:
  replicas: 2
  selector:
    matchLabels: {app: slatewise-worker, role: learn}
  template:
    metadata:
      labels: {app: slatewise-worker, role: learn}
    spec:
      containers:
        - name: worker
          args: [worker, learn]
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {cpu: "2", memory: 3Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: slatewise-rerank
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: slatewise-worker, role: rerank}
