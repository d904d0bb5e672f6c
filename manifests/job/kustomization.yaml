# A base. In your overlay, set the image that you built from the Containerfile, and the version in the Job's args.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: olm-upgrade
resources:
  - namespace.yaml
  - rbac.yaml
  - job.yaml
