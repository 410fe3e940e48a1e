apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ara-pool
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: ara-pool
  # Nothing ever connects to a pool host.
  policyTypes: [Ingress, Egress]
  egress:
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
    # The Hub, repositories, and what sessions with `net` reach. Add a rule for a Hub or repository at a private address.
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
      ports:
        - {port: 80, protocol: TCP}
        - {port: 443, protocol: TCP}
