apiVersion: v1
kind: Namespace
metadata:
  name: ara-pool
  labels:
    # No stricter standard lets a pod make namespaces of its own. The pods ask for no privilege or capability.
    pod-security.kubernetes.io/enforce: privileged
