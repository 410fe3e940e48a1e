# A StatefulSet, so that each host keeps its key and stays one device.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ara-pool
spec:
  # The autoscaler in scaling.yaml sets the number of replicas.
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector:
    matchLabels:
      app.kubernetes.io/name: ara-pool
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ara-pool
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # On SIGTERM the agent signs off, and its sessions go on at once on other hosts.
      terminationGracePeriodSeconds: 60
      # The pod's root is nobody on the node.
      hostUsers: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        # The default profiles forbid the namespaces that sandboxes are made of. Ara filters each command itself.
        seccompProfile: {type: Unconfined}
        appArmorProfile: {type: Unconfined}
      initContainers:
        - name: enroll
          image: ara-pool
          command: [sh, -c, 'ara agent status || ara enroll "$HUB_URL" --token "$INVITATION"']
          envFrom:
            - configMapRef:
                name: ara-pool
          env:
            - name: INVITATION
              valueFrom:
                secretKeyRef: {name: ara-pool, key: invitation}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: home, mountPath: /var/lib/ara}
      containers:
        - name: host
          image: ara-pool
          args: [--json, --sandboxes=4, --memory=2GiB, --disk=10GiB]
          livenessProbe:
            exec:
              command: [ara, agent, status]
            timeoutSeconds: 10
          readinessProbe:
            exec:
              command: [sh, -c, "ara agent status --json | grep -qE '\"state\": ?\"online\"'"]
            timeoutSeconds: 10
          resources:
            # The limit holds every sandbox's memory, with its worker's.
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 10Gi}
          securityContext:
            allowPrivilegeEscalation: false
            # Each sandbox mounts a /proc of its own, which a masked one forbids.
            procMount: Unmasked
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: home, mountPath: /var/lib/ara}
  volumeClaimTemplates:
    - metadata:
        name: home
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          # Every sandbox's disk, and as much again for their histories.
          requests: {storage: 80Gi}
