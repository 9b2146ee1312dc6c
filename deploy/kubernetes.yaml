# Two daemons that share rooms through your Redis. Build the image from Dockerfile.cpu, then:
#   kubectl create secret generic streamd --from-literal=STREAMD_TOKEN=... --from-literal=STREAMD_ROOMS_STORE=redis://...
#   kubectl apply -f deploy/kubernetes.yaml
# A StatefulSet, because each pod's volume holds its outbox, its built graphs and its waiting uploads.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: streamd
spec:
  serviceName: streamd
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: streamd}
  template:
    metadata:
      labels: {app: streamd}
    spec:
      enableServiceLinks: false
      terminationGracePeriodSeconds: 40
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001}
      containers:
        - name: streamd
          image: streamd
          imagePullPolicy: IfNotPresent
          env:
            # The daemon refuses an upload that would fill this volume. It could not see the limit of an emptyDir.
            - {name: TMPDIR, value: /var/lib/streamd}
            # This and preStop must fit in terminationGracePeriodSeconds.
            - {name: STREAMD_STOP_TIMEOUT_S, value: "30"}
          envFrom:
            - secretRef: {name: streamd}
          ports:
            - {name: http, containerPort: 8765}
          resources:
            requests: {cpu: "2", memory: 3Gi}
            limits: {cpu: "2", memory: 3Gi}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
          startupProbe:
            httpGet: {path: /healthz, port: http}
            failureThreshold: 30
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          lifecycle:
            preStop:  # until the Service has stopped sending new connections
              exec: {command: [sleep, "5"]}
          securityContext: {allowPrivilegeEscalation: false}
          volumeMounts:
            - {name: data, mountPath: /var/lib/streamd}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 8Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: streamd
spec:
  selector: {app: streamd}
  # So that a resume reaches the same pod. Behind an ingress, route by the `resume` query parameter instead.
  sessionAffinity: ClientIP
  ports:
    - {name: http, port: 8765, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: streamd
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: streamd}
