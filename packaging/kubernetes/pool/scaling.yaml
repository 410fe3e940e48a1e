apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: ara-pool
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: ara-pool}
  minReplicas: 2
  maxReplicas: 20
  metrics:
    - type: Resource
      resource: {name: cpu, target: {type: Utilization, averageUtilization: 60}}
    - type: Resource
      resource: {name: memory, target: {type: Utilization, averageUtilization: 60}}
  behavior:
    # A host that goes takes its warm sandboxes and their caches with it.
    scaleDown:
      stabilizationWindowSeconds: 3600
      policies:
        - {type: Pods, value: 1, periodSeconds: 600}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ara-pool
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: ara-pool
