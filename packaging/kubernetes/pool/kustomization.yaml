# Set the image and HUB_URL. The secret `ara-pool` is made by hand: see docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ara-pool
resources:
  - namespace.yaml
  - hosts.yaml
  - network-policy.yaml
  - scaling.yaml
images:
  - name: ara-pool
    newName: registry.example.com/ara-pool
    newTag: 0.1.0
configMapGenerator:
  - name: ara-pool
    literals:
      - HUB_URL=https://hub.example.com
