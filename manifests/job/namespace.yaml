# Not `olm`: its NetworkPolicies would cut the Job off in mid-run.
apiVersion: v1
kind: Namespace
metadata:
  name: olm-upgrade
  labels:
    pod-security.kubernetes.io/enforce: restricted
