apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: ara-hub
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: ara-hub}
  minReplicas: 3
  # Each replica opens up to 18 connections to PostgreSQL, and a rollout adds a replica.
  maxReplicas: 10
  # Calls cost CPU, and devices cost memory.
  metrics:
    - type: Resource
      resource: {name: cpu, target: {type: Utilization, averageUtilization: 70}}
    - type: Resource
      resource: {name: memory, target: {type: Utilization, averageUtilization: 70}}
  behavior:
    # A replica that goes makes its devices connect again, so they go one at a time.
    scaleDown:
      stabilizationWindowSeconds: 900
      policies:
        - {type: Pods, value: 1, periodSeconds: 300}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ara-hub
spec:
  maxUnavailable: 1
  # While the database is away no pod is ready, which must not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: ara-hub
