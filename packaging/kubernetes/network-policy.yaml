apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ara-hub
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: ara-hub
  policyTypes: [Ingress, Egress]
  ingress:
    # Plain HTTP, so only from namespaces that you label: the ingress controller's, and Prometheus's.
    - from:
        - namespaceSelector:
            matchLabels:
              ara-hub-access: "true"
      ports:
        - port: http
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: ara-hub
      ports:
        - port: replicas
  egress:
    - to:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: ara-hub
      ports:
        - port: replicas
    # The Hub never connects to a device. It needs DNS, PostgreSQL, and HTTPS for model providers.
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
        - {port: 5432, protocol: TCP}
        - {port: 443, protocol: TCP}
