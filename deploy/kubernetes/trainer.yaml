apiVersion: batch/v1
kind: Job
metadata:
  name: trainer
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: {app.kubernetes.io/name: trainer}
    spec:
      restartPolicy: Never
      # As process 1, Python would ignore SIGTERM.
      shareProcessNamespace: true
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
        - name: trainer
          image: envfarm
          # Four farms have 16 slots. One farm's worth stays free, for replacements.
          command: [python, train.py, --env=CartPole-v1, --envs=12]
          env:
            - {name: ENVFARM_LIST, value: '[{"dns": "farms", "port": 20099}]'}
            - {name: ENVFARM_KEY_FILE, value: /run/envfarm/key}
          resources:
            requests: {cpu: 1, memory: 1Gi}
            limits: {cpu: 1, memory: 1Gi}
          volumeMounts:
            - {name: key, mountPath: /run/envfarm, readOnly: true}
            - {name: tmp, mountPath: /tmp}
          securityContext: *confined
