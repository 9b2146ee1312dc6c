# Two daemons that share rooms through your Redis. Build the image from Dockerfile.cpu, then:
#   kubectl create secret generic streamd --from-literal=STREAMD_TOKEN=... --from-literal=STREAMD_ROOMS_STORE=redis://...
#   kubectl apply -f deploy/kubernetes.yaml
# A StatefulSet, because each pod's volume holds its outbox and its built graphs.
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
          envFrom:
            - secretRef: {name: streamd}
          ports:
            - {name: http, containerPort: 8765}
          resources:
            requests: {cpu: "2", memory: 1500Mi}
            limits: {cpu: "2", memory: 1500Mi}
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
          requests: {storage: 5Gi}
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
