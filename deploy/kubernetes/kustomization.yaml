# The key is not here. Make it once, before `kubectl apply -k`:
#
#   farm keygen lab.key
#   kubectl create secret generic envfarm-key --from-file=key=lab.key
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - farms.yaml
  - trainer.yaml
images:
  # Where you pushed the image that deploy/Dockerfile builds.
  - {name: envfarm, newName: registry.example.com/envfarm, newTag: "1"}
