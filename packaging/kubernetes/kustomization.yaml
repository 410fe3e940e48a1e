# Set the image and PUBLIC_URL. The secret `ara-hub` is made by hand: see docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ara
resources:
  - namespace.yaml
  - hub.yaml
  - network-policy.yaml
  - scaling.yaml
images:
  - name: ara
    newName: registry.example.com/ara
    newTag: 0.1.0
configMapGenerator:
  - name: ara-hub
    literals:
      - PUBLIC_URL=https://hub.example.com
