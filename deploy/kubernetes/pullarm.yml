apiVersion: apps/v1
kind: Deployment
metadata:
  name: pullarm
  labels: &labels
    app.kubernetes.io/name: pullarm
spec:
  replicas: 2
  selector:
    matchLabels: *labels
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45 # 5 s of preStop, 10 s for requests, then the event log
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: *labels
      containers:
        - name: pullarm
          image: pullarm
          args: [serve]
          ports:
            - { name: http, containerPort: 8000 }
          envFrom:
            - configMapRef: { name: pullarm }
            - secretRef: { name: pullarm }
          env:
            # Named, so that a pod without one does not start.
            - name: PULLARM_REDIS_URL
              valueFrom:
                secretKeyRef: { name: pullarm, key: PULLARM_REDIS_URL }
          # Not /readyz: while Redis is unavailable, pods must keep giving degraded answers.
          startupProbe:
            httpGet: &health { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe: { httpGet: *health, periodSeconds: 5, timeoutSeconds: 3 }
          livenessProbe: { httpGet: *health, periodSeconds: 10, timeoutSeconds: 5 }
          lifecycle:
            preStop:
              sleep: { seconds: 5 } # until the Service stops routing to this pod
          resources:
            requests: { cpu: "1", memory: 512Mi } # one worker
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: data, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: pullarm
spec:
  selector:
    app.kubernetes.io/name: pullarm
  ports:
    - { name: http, port: 8000, targetPort: http }
---
# Headless: its name resolves to every pod, which is how Prometheus finds them.
apiVersion: v1
kind: Service
metadata:
  name: pullarm-pods
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: pullarm
  ports:
    - { name: http, port: 8000, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: pullarm
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: pullarm
