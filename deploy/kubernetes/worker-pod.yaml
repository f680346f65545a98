# What the three workers share. kustomization.yaml merges it into each.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any-worker
spec:
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9400"}
    spec:
      # On SIGTERM a worker finishes its batch, commits, and leaves its group. The learner also checkpoints.
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      # Service links would add SLATEWISE_* variables of their own.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: slatewise-worker
          envFrom:
            - configMapRef: {name: slatewise}
            - secretRef: {name: slatewise, optional: true}
          ports:
            - {name: http, containerPort: 9400}
          # A new pod compiles its kernels before it answers.
          startupProbe: {httpGet: {path: /live, port: http}, periodSeconds: 2, failureThreshold: 150}
          livenessProbe: {httpGet: {path: /live, port: http}, periodSeconds: 10, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /ready, port: http}, periodSeconds: 5, timeoutSeconds: 5}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: workspace, mountPath: /workspace}
            - {name: kernels, mountPath: /var/cache/slatewise}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: workspace, persistentVolumeClaim: {claimName: slatewise-workspace}}
        - {name: kernels, emptyDir: {}}
        - {name: scratch, emptyDir: {}}
