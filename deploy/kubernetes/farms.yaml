# Headless, so the name "farms" has an address for each farm that is ready. Trainers place their own
# leases, and must not go through a load balancer.
apiVersion: v1
kind: Service
metadata:
  name: farms
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: farm}
  ports:
    - {name: farm, port: 20099, targetPort: farm}
---
# The trainer leaves room for one farm's envs, so nodes are drained one farm at a time.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: farms
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: farm}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: farms
spec:
  replicas: 4
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: farm}
  template:
    metadata:
      labels: {app.kubernetes.io/name: farm}
    spec:
      # --grace, then --close-timeout, then 5 s to spare.
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - {name: secret, secret: {secretName: envfarm-key, defaultMode: 0440}}
        - {name: key, emptyDir: {medium: Memory}}
        - {name: tmp, emptyDir: {}}
      initContainers:
        # A Secret's files belong to root and are read through their group. envfarm takes only a key
        # that its owner alone can read, so this makes such a copy.
        - name: copy-key
          image: envfarm
          command: [install, --mode=600, /run/secret/key, /run/envfarm/key]
          volumeMounts:
            - {name: secret, mountPath: /run/secret, readOnly: true}
            - {name: key, mountPath: /run/envfarm}
          resources:
            limits: {cpu: 1, memory: 64Mi}
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      containers:
        - name: farm
          image: envfarm
          args:
            - serve
            - --env=CartPole-v1
            - --capacity=4
            - --listen=0.0.0.0:20099
            - --metrics=0.0.0.0:20100
            - --key-file=/run/envfarm/key
            - --grace=45s
            - --close-timeout=10s
            - --log-format=json
          ports:
            - {name: farm, containerPort: 20099}
            - {name: metrics, containerPort: 20100}
          # A CPU for each slot. A batch waits for its slowest env, so a starved farm slows them all.
          resources:
            requests: {cpu: 4, memory: 4Gi}
            limits: {cpu: 4, memory: 4Gi}
          # Five minutes for the simulator's imports.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          # A draining farm passes both of these. So it is not killed while envs move off it, and
          # after `farmer drain` it can still be found, to watch it or to undo that.
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          volumeMounts:
            - {name: key, mountPath: /run/envfarm, readOnly: true}
            - {name: tmp, mountPath: /tmp}
          securityContext: *confined
