apiVersion: apps/v1
kind: Deployment
metadata:
  name: ara-hub
spec:
  # The autoscaler in scaling.yaml sets the number of replicas.
  minReadySeconds: 10
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: ara-hub
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ara-hub
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # `--drain`, then 2 s for calls in flight and up to 10 s for the database.
      terminationGracePeriodSeconds: 30
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: ara-hub
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: hub
          image: ara
          args:
            - --json
            - --allow-http
            - --public-url=$(PUBLIC_URL)
            - --key-file=/etc/ara/key
            - --replica-address=$(POD_IP)
            - --drain=10s
          envFrom:
            - configMapRef:
                name: ara-hub
          env:
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            - name: ARA_DATABASE_URL
              valueFrom:
                secretKeyRef:
                  name: ara-hub
                  key: database-url
          ports:
            - name: http
              containerPort: 7420
            - name: replicas
              containerPort: 7421
          # Migrations run before the port answers.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 2
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: home, mountPath: /var/lib/ara}
            - {name: key, mountPath: /etc/ara, readOnly: true}
      volumes:
        # Only a lock and a login. All that must last is in PostgreSQL and the secret.
        - name: home
          emptyDir: {}
        - name: key
          secret:
            secretName: ara-hub
            defaultMode: 0440
            items:
              - {key: key, path: key}
---
apiVersion: v1
kind: Service
metadata:
  name: ara-hub
spec:
  selector:
    app.kubernetes.io/name: ara-hub
  ports:
    - {name: http, port: 80, targetPort: http}
